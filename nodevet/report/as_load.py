"""What happened while a load ran, for a person or a program."""

from collections.abc import Iterable
from typing import Any

from nodevet.model.load import GpuLoad, Growth, Load, growth_words
from nodevet.model.reading import Missing, Reading, value_or
from nodevet.report.as_history_times import span
from nodevet.report.page import Page

COLUMNS = ("", "busy", "peak util", "peak temp", "peak power", "clock", "throttled")
_MOST_LISTED = 8


def write_load(page: Page, load: Load, verbose: bool) -> None:
    page.gap()
    page.line("", f"During {load.program} ({load_outcome(load)}):", style="heading")
    rows = [gpu_row(gpu) for gpu in value_or(load.gpus, ())]
    if rows and (verbose or load.exit_code is not None or load.seconds >= 30):
        widths = [max(map(len, column)) for column in zip(COLUMNS, *rows, strict=True)]
        for name, *figures, throttled in (COLUMNS, *rows):
            cells = (cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=False))
            page.line(throttled, "  ".join(["", name.ljust(widths[0]), *cells, ""]))
    for label, items in changes(load).items():
        shown = items if verbose else items[:_MOST_LISTED]
        more = f"; and {len(items) - len(shown)} more" if len(items) > len(shown) else ""
        page.line("; ".join(shown) + more, f"  {label}: ", "    ")


def load_outcome(load: Load) -> str:
    code = load.exit_code
    ending = "" if code is None else f", status {code}" if code >= 0 else f", signal {-code}"
    return span(load.seconds) + ending


def gpu_row(gpu: GpuLoad) -> tuple[str, ...]:
    def cell(reading: Reading[float], unit: str) -> str:
        return "?" if isinstance(reading, Missing) else f"{reading:.0f}{unit}"

    held = [f"{why} {span(s)}" for why, s in value_or(gpu.throttled_s, ()) if s >= 0.5]
    loaded = gpu.under_load
    return (
        gpu.device,
        "?" if isinstance(gpu.busy_s, Missing) else span(gpu.busy_s),
        cell(gpu.peak_utilization_percent, "%"),
        cell(gpu.peak_temperature_c, " C"),
        cell(gpu.peak_power_w, " W"),
        "-" if isinstance(loaded, Missing) else f"{loaded.sm_clock_mhz:.0f} MHz",
        "?" if isinstance(gpu.throttled_s, Missing) else ", ".join(held) or "no",
    )


def changes(load: Load) -> dict[str, list[str]]:
    def words(group: Iterable[Growth], sign: str) -> list[str]:
        most_first = sorted(group, key=lambda each: -each.count)
        return [f"{e.device} {growth_words(e)} {sign}{e.count:,}" for e in most_first]

    links = {"ib.active", "nvlink.up"}
    no_growth = "nothing" if set(load.compared) - links else "no counter could be read"
    no_drops = "nothing" if links & set(load.compared) else "no link could be read"
    logged = load.logged
    return {
        "grew": words(load.growth, "+") or [no_growth],
        "dropped": words(load.drops, "x") or [no_drops],
        "logged": [f"not known: {logged.detail}"]
        if isinstance(logged, Missing)
        else words(logged, "x") or ["nothing"],
    }


def load_document(load: Load) -> dict[str, Any]:
    def listed(group: Iterable[Growth]) -> list[dict[str, Any]]:
        keys = ("device", "pci", "metric", "part", "count")
        return [{key: getattr(each, key) or None for key in keys} for each in group]

    return {
        "program": load.program,
        "seconds": round(load.seconds, 1),
        "exit_code": load.exit_code,
        "gpus": None if isinstance(load.gpus, Missing) else list(map(_gpu_document, load.gpus)),
        "grew": listed(load.growth),
        "dropped": listed(load.drops),
        "logged": None if isinstance(load.logged, Missing) else listed(load.logged),
        "compared": load.compared,
    }


def _gpu_document(gpu: GpuLoad) -> dict[str, Any]:
    def rounded(reading: Reading[float]) -> float | None:
        return None if isinstance(reading, Missing) else round(reading, 1)

    loaded, throttled = gpu.under_load, value_or(gpu.throttled_s, None)
    return {
        "device": gpu.device,
        "pci": gpu.pci,
        "watched_s": rounded(gpu.watched_s),
        "busy_s": rounded(gpu.busy_s),
        "peak_utilization_percent": rounded(gpu.peak_utilization_percent),
        "peak_temperature_c": rounded(gpu.peak_temperature_c),
        "peak_power_w": rounded(gpu.peak_power_w),
        "busy_sm_clock_mhz": None if isinstance(loaded, Missing) else round(loaded.sm_clock_mhz),
        "throttled_s": {why: rounded(s) for why, s in throttled} if throttled else None,
    }
