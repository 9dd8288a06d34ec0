"""Run outcomes as the CLI reports them."""

from tests.fakes.model import build_call_reply, build_report_reply


def test_quiet_undelivered_and_failed_runs_are_reported_distinctly(rota, model, slack):
    model.set_script(build_call_reply("skip"))
    quiet_output = rota("run", "Report.").output
    model.set_script(build_report_reply("News."))
    undelivered = rota("run", "Report.", "--to", "slack:C0MISSING", code=1).output
    model.set_script(build_call_reply("fail", reason="No access."))
    failed = rota("run", "Report.", code=1).output

    assert [(run["status"], run["delivery"], run["error"]) for run in rota.run_json("runs")] == [
        ("error", None, "No access."),
        ("success", "failed", None),
        ("quiet", None, None),
    ]
    assert "quiet" in quiet_output.lower()
    assert "channel_not_found" in undelivered
    assert "No access." in failed


def test_add_with_unset_secret_fails_and_names_variable(rota):
    options = ("--every", "1h", "--command", "true", "--secrets", "UNSET_DEPLOY_KEY")
    assert "UNSET_DEPLOY_KEY" in rota.get_error_message("add", "deploy", *options)
    assert rota.run_json("list") == []
