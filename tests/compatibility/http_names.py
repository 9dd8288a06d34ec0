"""Listings of the names that a running server exposes over HTTP."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.snapshots import list_key_paths, list_schema_names

DASHBOARD_PAGES = (
    *("/", "/cadence", "/inbox", "/new", "/runs", "/schedules", "/spending"),
    *("/runs/{run}", "/runs/{run}/files/0", "/schedules/{schedule}", "/schedules/{schedule}/edit"),
)
DASHBOARD_ACTIONS = (
    "/new",
    *(f"/runs/unknown/{action}" for action in ("stop", "resend", "dismiss")),
    *(f"/schedules/unknown/{action}" for action in ("edit", "rehearse", "trigger")),
    *(f"/schedules/unknown/{action}" for action in ("pause", "resume", "cancel")),
    "/sign-out",
)


def list_openapi_names(document):
    for name, schema in document["components"]["schemas"].items():
        yield from list_schema_names(f"schema {name}", schema)
    for name in document["components"]["securitySchemes"]:
        yield f"security scheme {name}"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation_id = operation["operationId"]
            yield f"{operation_id} is {method.upper()} {path}"
            for parameter in operation["parameters"]:
                prefix = f"{operation_id} {parameter['in']} {parameter['name']}"
                yield from list_schema_names(prefix, parameter["schema"])
            messages = operation["responses"] | {"body": operation.get("requestBody", {})}
            for label, message in messages.items():
                for content in message.get("content", {}).values():
                    yield from list_schema_names(f"{operation_id} {label}", content["schema"])
                for header in message.get("headers", ()):
                    yield f"{operation_id} {label} header {header}"


def list_api_names(client, webhook):
    """Request the routes that OpenAPI omits with `client`, and yield their response key paths.

    `webhook` is the JSON output of `rota hook`.
    """
    yield from list_key_paths("GET /healthz", client.get("/healthz").json())
    response = client.post(webhook["path"], params={"secret": webhook["secret"]}, content="event")
    path = webhook["path"].replace(webhook["schedule"], "NAME")
    yield from list_key_paths(f"POST {path}?secret {response.status_code}", response.json())


def list_metric_names(text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("rota_") else ():
            labels = ",".join(f"{name}={value}" for name, value in sample.labels.items())
            yield f"{family.type} {sample.name}{{{labels}}}"


def list_dashboard_names(client, token, **path_parameters):
    """Sign `client` in with `token`, and yield each dashboard route and each page's form fields.

    `path_parameters` replace the placeholders in DASHBOARD_PAGES.
    """

    def list_form_fields(path, response):
        for name in re.findall(r'<(?:input|select|textarea)\b[^>]*\bname="([^"]+)"', response.text):
            yield f"GET {path} field {name}"

    yield from list_form_fields("/sign-in", client.get("/sign-in"))
    assert client.post("/sign-in", data={"token": token}).is_redirect
    for path in DASHBOARD_PAGES:
        response = client.get(path.format(**path_parameters))
        yield f"GET {path} {response.status_code}"
        yield from list_form_fields(path, response)
    csrf_token = re.search(r'name="csrf" value="([^"]+)"', client.get("/new").text)[1]
    for path in DASHBOARD_ACTIONS:
        response = client.post(path, data={"csrf": csrf_token})
        # A handler redirects or renders an error page. The router's own 404 is plain text.
        if response.is_redirect or response.headers["Content-Type"].startswith("text/html"):
            yield f"POST {path}"
