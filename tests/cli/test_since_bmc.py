"""--since, on the BMC's event log."""

import pytest

from nodevet.evidence.ipmi_since import without_older_events
from nodevet.model.chassis import Chassis, Condition, SensorEvent, Watches
from nodevet.model.snapshot import Snapshot
from tests.rig import command

AC_LOST = "  1a | {} | 03:12:00 | Power Supply #0xc9 | Power Supply AC lost | Asserted\n"


@pytest.mark.parametrize(
    ("date", "since", "status"),
    [
        ("06/20/2025", "2025-06-20T03:11", "finding"),
        ("06/20/2025", "2025-06-20T03:13", "pass"),
        ("06/10/2025", "2025-08-01T00:00", "finding"),  # It may be the sixth of October.
        ("06/10/2025", "2025-10-07T00:00", "pass"),
    ],
)
def test_a_saved_event_goes_by_its_local_stamp(date, since, status):
    result = command.check("-", "--since", since, input=AC_LOST.format(date), env={"TZ": "JST-9"})
    assert result.status("chassis.event") == status


def test_a_live_event_goes_by_its_age_whatever_the_bmcs_date():
    about = {"label": "PS2", "watches": Watches.FAN, "part": "PSU 2", "shown": "lost"}
    events = [
        SensorEvent(**about, condition=Condition.CRITICAL, age_s=age_s, stamp=stamp)
        for age_s, stamp in ((90, "01/01/2000 00:00:00"), (110, "01/01/2000 00:00:00"), (None, ""))
    ]
    snapshot = Snapshot(time=2e9, chassis=Chassis(events=tuple(events)))
    kept = without_older_events(snapshot, 2e9 - 100).chassis.events
    assert [event.age_s for event in kept] == [90, None]
