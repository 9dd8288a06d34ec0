"""OpenTelemetry tracing. Spans contain names and numbers, never text from a user or a model."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

lazy from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor
lazy from opentelemetry.trace import StatusCode, Tracer

Attributes = Mapping[str, str | int | float | None]

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_tracer: Tracer | None = None


def start_tracing() -> None:
    """Start exporting spans if an OTLP endpoint is configured.

    Spans are exported in batches, and the last batch is flushed when the process exits.
    """
    global _tracer
    if _tracer or not any(map(os.environ.get, _ENDPOINT_VARIABLES)):
        return
    try:
        provider_class, exporter = TracerProvider, OTLPSpanExporter()
    except ImportError:  # only a warning: clusters often set the variable for every process
        logging.warning("no traces are sent: install Rota with its `otel` extra")
        return
    service_name = os.environ.get("OTEL_SERVICE_NAME") or "rota"
    # Not the global provider, to which libraries would add spans that quote their arguments.
    provider = provider_class(resource=Resource.create({"service.name": service_name}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _tracer = provider.get_tracer("rota")


@contextmanager
def open_span(name: str, attributes: Attributes) -> Iterator[Callable[[Attributes], None]]:
    """Open the span `name` with `attributes`, and yield a function that sets more attributes.

    Setting `error.type` marks the span as failed.
    """
    if not _tracer:
        yield lambda attributes: None
        return

    # An exception's message can quote a prompt or a key, so only its type is recorded.
    with _tracer.start_as_current_span(
        name, record_exception=False, set_status_on_exception=False
    ) as span:

        def set_attributes(attributes: Attributes) -> None:
            span.set_attributes(
                {key: value for key, value in attributes.items() if value is not None}
            )
            if attributes.get("error.type"):
                span.set_status(StatusCode.ERROR)

        set_attributes(attributes)
        try:
            yield set_attributes
        except BaseException as error:
            set_attributes({"error.type": type(error).__name__})
            raise
