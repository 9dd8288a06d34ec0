import pytest

from rota.common.clock import format_iso
from rota.common.errors import BadInput
from rota.domain import timezones


@pytest.mark.parametrize("raw_name", ["america/new_york", "America/New York", " AMERICA/NEW_YORK "])
def test_timezone_name_is_normalized_for_case_and_spaces(raw_name):
    assert timezones.normalize_timezone(raw_name) == "America/New_York"


@pytest.mark.parametrize(
    ("raw_name", "expected_hint"),
    [
        ("PST", "Did you mean 'America/Los_Angeles'"),
        ("EST", "Did you mean 'America/New_York'"),
        ("Asia/Los Angeles", "Did you mean 'America/Los_Angeles'"),
        ("Berlin", "Did you mean 'Europe/Berlin'"),
        ("GMT+2", "Use an IANA name"),
        ("", "Use an IANA name"),
    ],
)
def test_invalid_timezone_is_rejected_with_suggestion(raw_name, expected_hint):
    with pytest.raises(BadInput, match=expected_hint):
        timezones.normalize_timezone(raw_name)


def test_instant_without_offset_is_parsed_as_local_time():
    assert (
        format_iso(timezones.parse_instant("2027-07-01 09:00", "Europe/Berlin"))
        == "2027-07-01T07:00:00Z"
    )
    assert (
        format_iso(timezones.parse_instant("2027-07-01t09:00z", "Europe/Berlin"))
        == "2027-07-01T09:00:00Z"
    )


@pytest.mark.parametrize("text", ["2027-03-28T02:30", "2027-10-31T02:30"])
def test_skipped_or_repeated_local_time_requires_offset(text):
    with pytest.raises(BadInput, match="Add a UTC offset"):
        timezones.parse_instant(text, "Europe/Berlin")
