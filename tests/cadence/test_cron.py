import json
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.common.clock import format_iso
from rota.common.errors import BadInput
from rota.domain import cron
from rota.domain.cadence import CronCadence
from tests.harness import ROOT

CASES = [*map(json.loads, (ROOT / "tests/data/cron-cases.jsonl").read_text().splitlines())]
WEEKDAY_NAMES = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
MINUTE = timedelta(minutes=1)


def list_fires(expression, timezone, after, count):
    cadence = CronCadence(cron.parse_cron(expression), timezone)
    first = cadence.get_next_slot(datetime.fromisoformat(after))
    return [format_iso(fire) for fire in islice(cadence.iter_slots(first), count)]


def test_next_fires_match_independent_libraries():
    cases = [case for case in CASES if "next" in case]
    mismatches = [
        case
        for case in cases
        if list_fires(case["cron"], case["tz"], case["after"], len(case["next"])) != case["next"]
    ]
    assert (len(cases), mismatches) == (310, [])


@pytest.mark.parametrize(
    "case", [case for case in CASES if "error" in case], ids=lambda case: case["cron"]
)
def test_invalid_expression_or_timezone_is_rejected(rota, case):
    message = rota.get_error_message("next", case["cron"], "--tz", case["tz"])
    assert "five fields" in message or "not a time zone" in message


def test_expression_over_max_length_is_rejected():
    with pytest.raises(BadInput, match="exceeds the maximum of 1,000 characters"):
        cron.parse_cron("1," * 500 + "1 * * * *")


def test_fixed_time_keeps_local_hour_across_dst_start():
    assert list_fires("0 9 * * 1-5", "Europe/Berlin", "2027-03-26T09:00+01:00", 1) == [
        "2027-03-29T07:00:00Z"
    ]


def test_skipped_time_fires_at_gap_end_and_repeated_time_fires_once():
    assert list_fires("30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", 2) == [
        "2027-03-28T01:00:00Z",
        "2027-03-29T00:30:00Z",
    ]
    assert list_fires("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", 2) == [
        "2027-10-31T00:30:00Z",
        "2027-11-01T01:30:00Z",
    ]


@pytest.mark.parametrize(("weekday_number", "day"), list(enumerate([*WEEKDAY_NAMES, "Sunday"])))
def test_description_names_weekday_of_next_fire(weekday_number, day):
    expression = f"0 9 * * {weekday_number}"
    [fire] = list_fires(expression, "UTC", "2027-01-01T00:00Z", 1)
    assert f"{datetime.fromisoformat(fire):%A}" == day
    assert cron.parse_cron(expression).format_description() == f"At 09:00 on {day}"


def test_fires_stop_after_year_9999():
    assert list_fires("0 0 1 1 *", "UTC", "9997-06-01T00:00Z", 5) == [
        "9998-01-01T00:00:00Z",
        "9999-01-01T00:00:00Z",
    ]


CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00Z"),
    ("America/Los_Angeles", "2027-03-14T10:00Z"),
    ("America/Los_Angeles", "2027-11-07T09:00Z"),
    ("America/Santiago", "2027-04-04T03:00Z"),  # at midnight
    ("America/Santiago", "2027-09-05T04:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),  # by half an hour
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
    ("Antarctica/Troll", "2027-03-28T01:00Z"),  # by two hours
    ("Antarctica/Troll", "2027-10-31T01:00Z"),
]


def build_field_strategy(low, high, likely_values):
    """Return a strategy of (text, values) pairs for a cron field from `low` to `high`.

    The strategy is biased toward `likely_values`.
    """
    steps = st.sampled_from([1, 2, 3, 7, 15]).filter(lambda step: step < high)
    value = st.sampled_from(likely_values) | st.integers(low, high)
    return st.one_of(
        st.just(("*", range(low, high + 1))),
        steps.map(lambda step: (f"*/{step}", range(low, high + 1, step))),
        st.lists(value, min_size=1, max_size=4).map(
            lambda values: (",".join(map(str, values)), values)
        ),
        st.lists(value, min_size=2, max_size=2)
        .map(sorted)
        .map(lambda bounds: (f"{bounds[0]}-{bounds[1]}", range(bounds[0], bounds[1] + 1))),
    )


def simulate_cron_daemon(minute, hour, day, weekday, timezone, start, end):
    """Yield the fire times of a simulated Debian cron daemon in `timezone`, from `start` to `end`.

    `minute`, `hour`, `day` and `weekday` are the cron fields, as (text, values) pairs.
    """
    is_fixed_time = "*" not in (minute[0][0], hour[0][0])
    combine_days = all if "*" in (day[0][0], weekday[0][0]) else any

    def is_match(wall_time):
        days = (wall_time.day in day[1], wall_time.isoweekday() % 7 in weekday[1])
        return wall_time.minute in minute[1] and wall_time.hour in hour[1] and combine_days(days)

    now = start - timedelta(hours=3)
    max_wall_time = now.astimezone(timezone).replace(tzinfo=None)
    while (now := now + MINUTE) <= end:
        wall_time = now.astimezone(timezone).replace(tzinfo=None)
        new_wall_times = [
            wall_time - offset * MINUTE for offset in range((wall_time - max_wall_time) // MINUTE)
        ]
        max_wall_time = max(max_wall_time, wall_time)
        if now > start and any(map(is_match, new_wall_times if is_fixed_time else [wall_time])):
            yield now


@settings(max_examples=250)
@given(
    minute=build_field_strategy(0, 59, [0, 15, 30, 45]),
    hour=build_field_strategy(0, 23, [0, 1, 2, 3, 23]),
    day=build_field_strategy(1, 31, [3, 4, 5, 7, 14, 28, 31]),
    weekday=build_field_strategy(0, 6, [0, 6]),
    clock_change=st.sampled_from(CLOCK_CHANGES),
    minutes_before=st.integers(-90, 200),
)
def test_fires_around_clock_change_match_simulated_cron_daemon(
    minute, hour, day, weekday, clock_change, minutes_before
):
    timezone, instant = clock_change
    start = datetime.fromisoformat(instant).astimezone(UTC) - minutes_before * MINUTE
    end = start + timedelta(hours=8)
    expected = list(
        simulate_cron_daemon(minute, hour, day, weekday, ZoneInfo(timezone), start, end)
    )

    cadence = CronCadence(
        cron.parse_cron(f"{minute[0]} {hour[0]} {day[0]} * {weekday[0]}"), timezone
    )
    slots = cadence.iter_slots(cadence.get_next_slot(start))
    assert list(takewhile(lambda slot: slot <= end, slots)) == expected
    if expected:
        assert cadence.get_latest_slot(expected[0], end) == expected[-1]
