"""Research that cannot finish returns a partial report."""

import os

import pytest

from rota.tools.research import phases
from rota.tools.research.roles import RESEARCHER
from tests.fakes.model import HANG, build_call_reply, build_http_error_reply, build_text_reply
from tests.harness import async_wait_until
from tests.research.conftest import FACTS, get_topic

QUOTA_ERROR = build_http_error_reply(429, "Pay up", "insufficient_quota")


@pytest.mark.parametrize("has_price", [True, False], ids=["dollars", "tokens"])
def test_researchers_cannot_spend_budget_reserved_for_judge_and_writer(
    run_research, team, rota, has_price
):
    def handle_find(request, payload):
        if request.step < 3:
            return team.reply_as_researcher(request, payload)
        return build_call_reply("searchWeb", query="more").with_changes(
            usage=(1_000, request.body["max_completion_tokens"])
        )

    team.find = handle_find
    if not has_price:
        os.environ.update(ROTA_PRICES="{}", ROTA_TOKEN_BUDGET="150000")
    report = run_research("--budget", "1").stdout
    assert "**Partial report.**" in report
    assert "The budget ran low" in report
    assert "Finding 4 matters [4]." in report
    [run] = rota.run_json("runs")
    assert 0.5 < (run["costUsd"] if has_price else run["tokens"] / 150_000) < 0.8


def test_researcher_wrap_up_marks_report_partial(run_research, team):
    team.topics = ["fees"]
    report = run_research("--max-steps", "4").stdout
    assert "**Partial report.**" in report
    assert "There is news of fees. [1]" in report


def test_insufficient_budget_gives_partial_report_without_model_call(run_research, model):
    result = run_research("--budget", "0.001", code=1)
    assert "**Partial report.**" in result.stdout
    assert "No claim could be verified" in result.stdout
    assert "the run's budget of $0.0010" in result.stdout
    assert model.requests == []


def test_quota_error_blocks_new_subagents_and_report_is_still_assembled(run_research, team):
    async def handle_find(request, payload):
        if get_topic(payload) == "fees" and request.step == 3:
            await async_wait_until(lambda: team.list_requests("judge"))
            return QUOTA_ERROR
        return team.reply_as_researcher(request, payload)

    team.topics, team.find = ["cranes", "fees"], handle_find
    report = run_research().stdout
    assert "**Partial report.**" in report
    assert "- There is news of cranes. [1]" in report
    assert "- There is news of fees. _(it could not be checked)_" in report
    assert "answered HTTP 429 (Pay up)" in report
    assert (len(team.list_requests("judge")), team.list_requests("write")) == (1, [])


def test_quota_error_in_planner_starts_no_researcher(run_research, team, model):
    team.plan = lambda *_: QUOTA_ERROR
    assert "**Partial report.**" in run_research(code=1).stdout
    assert len(model.requests) == 1


def test_fallback_model_completes_research_after_quota_error(run_research, team, model):
    model.respond = lambda request: (
        QUOTA_ERROR if request.body["model"] == "scripted" else team.select_reply(request)
    )
    team.topics = ["fees"]
    report = run_research("--fallback-model", "openai-chat:other").stdout
    assert "Finding 1 matters [1]." in report
    assert "Partial" not in report


def test_researcher_failure_preserves_recorded_claims(run_research, team):
    def handle_find(request, payload):
        failing_step = {"cranes": 0, "ferries": 3}.get(get_topic(payload))
        return (
            build_http_error_reply(400)
            if request.step == failing_step
            else team.reply_as_researcher(request, payload)
        )

    team.find = handle_find
    report = run_research().stdout
    assert [topic for topic in FACTS if team.get_page_url(topic) in report] == [
        "ferries",
        "dredging",
        "fees",
    ]
    assert report.endswith("- Research: What about cranes?\n- Research: What about ferries?\n")


def test_planner_failure_researches_original_question(run_research, team):
    team.plan = lambda *_: build_http_error_reply(400)
    team.find = lambda request, payload: team.reply_as_researcher(
        request, {"your question": "fees"}
    )
    assert "There is news of fees. [1]" in run_research().stdout


def test_writer_failure_still_reports_findings(run_research, team):
    team.topics, team.write = ["fees"], lambda *_: build_http_error_reply(400)
    report = run_research().stdout
    assert "There is news of fees. [1]" in report
    assert report.endswith("- The summary\n")


def test_hung_researcher_is_cancelled_before_run_timeout(run_research, team, monkeypatch):
    monkeypatch.setattr(phases, "USABLE_TIME_SHARE", RESEARCHER.reserved_share + 0.0001)
    team.topics, team.find = ["fees"], lambda *_: HANG
    assert "Time ran low" in run_research("--timeout", "1h", code=1).stdout


def test_search_outage_fails_research(run_research, team, site):
    site.pages["/search"] = 500
    team.topics = ["fees"]
    team.find = lambda request, payload: (
        build_text_reply("Done") if request.step else team.reply_as_researcher(request, payload)
    )
    assert "SearXNG returned HTTP 500" in run_research(code=1).stderr
