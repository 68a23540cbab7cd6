from datetime import datetime, timezone

import pytest

from nodevet.cli.times import parse_time
from nodevet.model.errors import InputError

NOW = datetime(2026, 3, 10, 12, 0)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", datetime(2026, 3, 10, 10, 0)),
        ("1h30m", datetime(2026, 3, 10, 10, 30)),
        ("10 minutes ago", datetime(2026, 3, 10, 11, 50)),
        ("03:12", datetime(2026, 3, 10, 3, 12)),
        ("23:00", datetime(2026, 3, 9, 23, 0)),
        ("Yesterday 14:00", datetime(2026, 3, 9, 14, 0)),
        ("today", datetime(2026, 3, 10)),
        ("2026-01-31", datetime(2026, 1, 31)),
        ("2026-01-31 14:00", datetime(2026, 1, 31, 14, 0)),
        ("2026-01-31T14:00:00Z", datetime(2026, 1, 31, 14, 0, tzinfo=timezone.utc)),
        ("2026-01-31T16:00:00+02:00", datetime(2026, 1, 31, 14, 0, tzinfo=timezone.utc)),
    ],
)
def test_times_as_people_type_them(text, meant):
    assert parse_time(text, NOW.timestamp(), "--since") == meant.timestamp()


@pytest.mark.parametrize("text", ["", "5", "01/02/2026", "25:00", "2026-13-01", "2 fortnights"])
def test_what_is_no_time_or_is_ambiguous_is_refused(text):
    with pytest.raises(InputError, match="--since"):
        parse_time(text, NOW.timestamp(), "--since")
