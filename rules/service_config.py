"""The tables of the config that only the agent reads. They can hold secrets, so no capture does."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from nodevet.rules.user_toml import convert_table, read_toml

CONFIG_VERSION = 1


class AgentConfig(Struct, frozen=True, kw_only=True):
    db: str | None = None
    interval_s: Annotated[float, Meta(ge=0.05, le=3600)] = 1
    max_db_mib: Annotated[int, Meta(ge=16)] = 700
    clear_after_s: Annotated[float, Meta(ge=0, le=86400)] = 60


class MetricsConfig(Struct, frozen=True, kw_only=True):
    listen: str | int | None = None  # [ADDR:]PORT
    textfile: str | None = None
    dcgm_names: bool = False


class NotifyConfig(Struct, frozen=True, kw_only=True):
    webhook: str | None = None
    webhook_format: Literal["json", "slack"] = "json"
    command: tuple[str, ...] = ()
    command_timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 30
    webhook_timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 10
    min_severity: Literal["warn", "fail"] = "warn"


class ServiceConfig(Struct, frozen=True, kw_only=True):
    agent: AgentConfig = AgentConfig()
    metrics: MetricsConfig = MetricsConfig()
    notify: NotifyConfig = NotifyConfig()


def service_config(document: Mapping[str, Any], path: str) -> ServiceConfig:
    return ServiceConfig(
        agent=convert_table(document.get("agent", {}), AgentConfig, path, "agent"),
        metrics=convert_table(document.get("metrics", {}), MetricsConfig, path, "metrics"),
        notify=convert_table(document.get("notify", {}), NotifyConfig, path, "notify"),
    )


def load_service_config(path: str) -> ServiceConfig:
    return service_config(read_toml(path, CONFIG_VERSION), path)
