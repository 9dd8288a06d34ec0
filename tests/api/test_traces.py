import os
import subprocess
import sys

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.fakes.model import build_call_reply, build_http_error_reply, build_report_reply
from tests.fakes.server import LoopbackServer


class Collector(LoopbackServer):
    """A fake OTLP/HTTP collector that records the exported spans."""

    received = b""

    async def handle_request(self, request):
        assert (request.path, request.headers["x-team"]) == ("/v1/traces", "ops")
        self.received += await request.read()  # protobuf merges concatenated messages
        return web.Response()

    @property
    def env(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=ops"}

    def list_spans(self):
        batches = ExportTraceServiceRequest.FromString(self.received).resource_spans
        spans = [
            span
            for batch in batches
            for scope_spans in batch.scope_spans
            for span in scope_spans.spans
        ]
        return sorted(spans, key=lambda span: span.start_time_unix_nano)


def get_attributes(span):
    return {attribute.key: attribute.value.ListFields()[0][1] for attribute in span.attributes}


def test_run_exports_one_trace_without_private_text(rota, model):
    model.faults.append(build_http_error_reply(500, "PRIVATE error", retry_after=0.01))
    model.set_script(
        build_call_reply("recall", PRIVATE="argument") + build_call_reply("PRIVATE"),
        build_report_reply("PRIVATE report"),
    )
    rota("add", "brief", "--every", "1h", "--prompt", "PRIVATE prompt", "--fire-immediately")
    with Collector() as collector:
        server = rota.start_server(**collector.env)
        [record] = rota.wait_for_runs()
        server.terminate()

    run_span, *child_spans = collector.list_spans()
    assert (run_span.name, get_attributes(run_span)["rota.run.id"]) == ("run brief", record["id"])
    assert get_attributes(run_span)["rota.run.status"] == "success"
    assert [(span.name, bool(span.status.code)) for span in child_spans] == [
        ("chat openai-chat:scripted", True),
        ("chat openai-chat:scripted", False),
        ("execute_tool recall", True),
        ("chat openai-chat:scripted", False),
        ("execute_tool sendScheduledMessage", False),
    ]
    assert {(span.trace_id, span.parent_span_id) for span in child_spans} == {
        (run_span.trace_id, run_span.span_id)
    }
    assert get_attributes(child_spans[1])["gen_ai.usage.input_tokens"] == 100
    assert b"PRIVATE" not in collector.received and b"sk-test-key" not in collector.received


def test_failed_foreground_run_span_has_error_status():
    with Collector() as collector:
        command = [sys.executable, "-m", "rota", "run", "--command", "echo PRIVATE; exit 1"]
        subprocess.run(command, env=os.environ | collector.env, capture_output=True)
    [run_span] = collector.list_spans()
    assert (run_span.status.code, get_attributes(run_span)["error.type"]) == (
        run_span.status.STATUS_CODE_ERROR,
        "error",
    )
    assert b"PRIVATE" not in collector.received


def test_server_startup_imports_no_trace_or_metrics_exporter(rota):
    import_log = rota.start_server(PYTHONPROFILEIMPORTTIME="1").output
    assert "rota.common.tracing" in import_log
    assert "opentelemetry.sdk" not in import_log and "prometheus_client" not in import_log
