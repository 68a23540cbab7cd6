"""The config's tables that do not bear on a verdict. They can hold secrets, so no capture does."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from nodevet.rules.trusted_paths import require_trusted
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
    webhook_file: str | None = None  # Holds the URL, so that every user may read the config.
    webhook_format: Literal["json", "slack"] = "json"
    command: tuple[str, ...] = ()
    command_timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 30
    webhook_timeout_s: Annotated[float, Meta(gt=0, le=3600)] = 10
    min_severity: Literal["warn", "fail"] = "warn"


_Timeout = Annotated[float, Meta(ge=2, le=3600)]


class SlurmConfig(Struct, frozen=True, kw_only=True):
    log_only: bool = False
    resume: bool = False
    resume_after_s: Annotated[float, Meta(ge=0, le=30 * 86400)] = 900
    max_resumes: Annotated[int, Meta(ge=1)] = 2  # In one boot.
    drain_unknown: bool = False
    tell_owner: bool = True
    healthcheck_timeout_s: _Timeout = 55  # slurmd kills it at 60.
    prolog_timeout_s: _Timeout = 9  # Slurm's MessageTimeout is 10.
    epilog_timeout_s: _Timeout = 40
    nhc_timeout_s: _Timeout = 22  # NHC has 30 for all of its checks.
    min_hang_s: Annotated[float, Meta(ge=0, le=3600)] = 12
    scontrol: str = "scontrol"
    slurm_conf: str | None = None
    state_dir: str | None = None


class ServiceConfig(Struct, frozen=True, kw_only=True):
    agent: AgentConfig = AgentConfig()
    metrics: MetricsConfig = MetricsConfig()
    notify: NotifyConfig = NotifyConfig()
    slurm: SlurmConfig = SlurmConfig()


def service_config(document: Mapping[str, Any], path: str) -> ServiceConfig:
    return ServiceConfig(
        agent=convert_table(document.get("agent", {}), AgentConfig, path, "agent"),
        metrics=convert_table(document.get("metrics", {}), MetricsConfig, path, "metrics"),
        notify=convert_table(document.get("notify", {}), NotifyConfig, path, "notify"),
        slurm=convert_table(document.get("slurm", {}), SlurmConfig, path, "slurm"),
    )


def load_service_config(path: str, guarded: bool = True) -> ServiceConfig:
    """Only a command that runs and writes nothing may read it unguarded."""
    if guarded:
        require_trusted(path, "the config")
    return service_config(read_toml(path, CONFIG_VERSION), path)
