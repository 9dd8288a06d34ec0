from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.common.errors import BadInput
from rota.domain import durations


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5_400),
        ("1H 30M", 5_400),
        ("1.5h", 5_400),
        (" 2 days ", 172_800),
        ("1w", 604_800),
    ],
)
def test_duration_is_parsed_in_any_supported_spelling(text, seconds):
    assert durations.parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "30", "-5m", "1,5h", "5ms", "1mo", f"1h{' ' * 200}ago"])
def test_invalid_duration_is_rejected_with_examples(text):
    with pytest.raises(BadInput, match="Give a number and a unit: 90s"):
        durations.parse_duration(text)


def test_single_uppercase_m_unit_is_rejected_as_ambiguous():
    with pytest.raises(BadInput, match="minutes or months"):
        durations.parse_duration("1M")


def test_duration_over_ten_years_is_rejected():
    assert durations.parse_duration("3650d").days == 3650
    with pytest.raises(BadInput, match="ten years"):
        durations.parse_duration("3651d")


@given(st.integers(0, 3650 * 86_400))
def test_formatted_duration_round_trips(seconds):
    duration = timedelta(seconds=seconds)
    assert durations.parse_duration(durations.format_compact(duration)) == duration
    assert (
        durations.parse_duration(durations.format_duration(duration).replace(",", "")) == duration
    )


@given(st.text("0123456789.dhmsw -e٣", max_size=14))
def test_arbitrary_text_parses_to_whole_seconds_or_is_rejected(text):
    try:
        duration = durations.parse_duration(text)
    except BadInput:
        return
    assert timedelta() <= duration <= durations.MAX_DURATION
    assert duration.microseconds == 0
