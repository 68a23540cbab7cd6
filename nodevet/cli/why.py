"""nodevet why"""

import sys
import time
from typing import Annotated

import typer

from nodevet.cli import console
from nodevet.cli.incidents import DatabaseRootOption
from nodevet.cli.live_options import (
    ConfigOption,
    DatabaseOption,
    JsonOption,
    load_settings,
)
from nodevet.cli.times import past_time
from nodevet.model.errors import InputError

_DEFAULT_SPAN_S = 3600


def why(
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 03:12, 2h or yesterday 14:00.")
    ] = None,
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="A Slurm job, or a pod's UID.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Look back to here. By default, an hour.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the whole timeline.")
    ] = False,
    as_json: JsonOption = False,
    db: DatabaseOption = None,
    config: ConfigOption = None,
    root: DatabaseRootOption = None,
) -> None:
    """Tell what happened at a time or to a job, first cause on top.

    The answer starts with hardware, application, no evidence or not recorded. Each exits 0.
    """
    from nodevet.agent.store import inquiry
    from nodevet.agent.store.connect import inert_text
    from nodevet.agent.store.locate import locate_database
    from nodevet.agent.store.paths import config_path
    from nodevet.agent.store.reader import open_reader
    from nodevet.checks.why import MOST_ENTRIES, explain, job_not_seen
    from nodevet.report.as_json import dump
    from nodevet.report.as_why import explanation_document, write_explanation

    if at is not None and job is not None:
        raise InputError("--at and --job cannot be combined", help="a job brings its own times")
    if job is not None and not (job := inert_text(job.strip())):
        raise InputError("--job is empty", help="give a Slurm job id, such as --job 81234")
    now = time.time()
    start = None if since is None else past_time(since, now, "--since")
    moment = None if at is None else past_time(at, now, "--at")
    if start is not None and moment is not None and start > moment:
        raise InputError("--since is later than --at")
    settings = load_settings(config_path(config or None, root, if_readable=True), None)
    with open_reader(locate_database(db, config, root)) as reader:
        host, recorded = reader.hostname(), reader.recorded() or (now, now)
        if job is not None:
            stays = [s for s in reader.stays_of_job(job) if (s.ended or now) >= (start or 0)]
            asked = inquiry.about_job(reader, stays, start, now) if stays else None
        elif moment is not None:
            asked = inquiry.about_moment(reader, moment, start, now)
        else:
            start = now - _DEFAULT_SPAN_S if start is None else start
            asked = inquiry.about_range(reader, start, now, now)
        later = reader.marks(asked.record.since, now, now) if asked else ()
    if asked is None:
        told = job_not_seen(job or "", recorded[0] if start is None else start, now)
    else:
        boots = [mark.detail for mark in later if mark.kind == "boot"]
        most = sys.maxsize if verbose else MOST_ENTRIES
        told = explain(*asked, settings, job, most, boot_id=boots[-1] if boots else None)
    if as_json:
        console.show(dump(explanation_document(told, host)))
    else:
        incidents = asked.record.incidents if asked else ()
        write_explanation(page := console.new_page(), told, host, incidents)
        console.show(page)
