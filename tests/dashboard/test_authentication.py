"""Authentication and request validation of the dashboard and the API."""

import re
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import aiohttp
import pytest

from rota.domain.settings import Settings
from rota.service import Service
from rota.store.db import Database
from rota.store.tables import schedules
from rota.web import authentication


@pytest.fixture
async def service(home):
    settings = Settings(port=0, public_url="https://rota.example.com")
    with closing(Database(settings)) as db:
        yield Service(settings, db)


@pytest.fixture
async def send_request(service):
    """Yield a function that sends a request, keeps cookies, and does not follow redirects."""
    jar = aiohttp.CookieJar(unsafe=True)
    async with service.serve_http() as url, aiohttp.ClientSession(url, cookie_jar=jar) as http:

        async def send_with_cookies(method, path, **options):
            response = await http.request(method, path, allow_redirects=False, **options)
            await response.read()
            return response

        yield send_with_cookies


@pytest.fixture
def token(send_request, home):
    return (home / "token").read_text().strip()


def create_sign_in_path(service):
    return (
        authentication.Authenticator(service.dependencies.settings)
        .create_link("")
        .removeprefix("https://rota.example.com")
    )


async def test_every_route_rejects_request_without_valid_credentials(service, send_request, token):
    for route in service.build_routes():
        path = re.sub(r"\{[^/]*", "1", route.path)
        if path.startswith(("/api/", "/metrics")):
            method = route.method.replace("*", "PUT")
            response = await send_request(method, path, headers={"Authorization": "Bearer wrong"})
            assert response.status == 401 and "error" in await response.json()
        elif not path.startswith(("/sign-in", "/static/", "/hooks/")):
            response = await send_request(
                route.method, path, headers={"Authorization": f"Bearer {token}"}
            )
            assert response.status == 303 and response.headers["Location"].startswith("/sign-in")


async def test_token_file_has_mode_0600_and_is_created_once(token, home):
    assert (home / "token").stat().st_mode & 0o777 == 0o600
    assert authentication.load_token(Settings()) == token
    assert authentication.load_token(Settings(token="t" * 16)) == "t" * 16


async def test_sign_in_link_authorizes_only_pages_and_expires(
    service, send_request, token, monkeypatch
):
    valid_path = create_sign_in_path(service)
    assert token not in valid_path
    monkeypatch.setattr(authentication, "LINK_TTL", timedelta(seconds=-1))
    for invalid_path in (
        create_sign_in_path(service),
        valid_path.replace("key=", "key=1"),
        "/sign-in?key=é",
    ):
        assert (await send_request("GET", invalid_path)).status == 403
    assert (await send_request("GET", "/")).status == 303

    cookie = (await send_request("GET", valid_path)).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and token not in cookie
    overview = await send_request("GET", "/")
    assert overview.status == 200
    assert overview.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert (await send_request("GET", "/api/schedules")).status == 401


@pytest.mark.parametrize(
    ("next_path", "expected_location"),
    [("/runs?only=failed", "/runs?only=failed"), ("//example.com", "/"), ("/\\example.com", "/")],
)
async def test_token_sign_in_redirects_only_to_local_paths(
    send_request, token, next_path, expected_location
):
    assert (await send_request("POST", "/sign-in", data={"token": "wrong"})).status == 403
    response = await send_request(
        "POST", "/sign-in", params={"next": next_path}, data={"token": token}
    )
    assert response.headers["Location"] == expected_location


async def test_form_requires_csrf_token_and_page_requires_allowed_host(service, send_request, rota):
    await send_request("GET", create_sign_in_path(service))
    fields = {"name": "job", "cadence": "every", "every": "1h", "message": "Hi."}
    assert (await send_request("POST", "/new", data=fields)).status == 403
    csrf = re.search(
        r'name="csrf" value="(\w+)"', await (await send_request("GET", "/new")).text()
    )[1]
    assert (await send_request("POST", "/new", data=fields | {"csrf": csrf})).status == 303
    assert [schedule["name"] for schedule in rota.run_json("list")] == ["job"]

    status_by_host = {"rota.example.com": 200, "localhost:1": 200, "example.org": 421, "a:b:c": 421}
    for host, status in status_by_host.items():
        assert (
            await send_request("GET", "/static/rota.css", headers={"Host": host})
        ).status == status
    await send_request("POST", "/sign-out", data={"csrf": csrf})
    assert (await send_request("GET", "/")).status == 303


async def test_malformed_paths_and_queries_cause_no_server_error(
    database_backend, service, send_request
):
    await send_request("GET", create_sign_in_path(service))
    for path in ("/schedules/%00", "/runs/nope", "/runs/nope/files/0", "/schedules/x/edit"):
        assert (await send_request("GET", path)).status == 404
    for path in ("/schedules?q=%00%25&state=x&after=%00", "/cadence?cadence=at&at=x&timezone=/"):
        assert (await send_request("GET", path)).status == 200


async def test_unreadable_schedule_shows_no_inbox_destination(service, send_request, rota):
    rota("add", "job", "--every", "1d", "--message", "Hi.", "--to", "slack:#news")
    await service.dependencies.db.write(
        lambda tx: tx.execute(schedules.update().values(spec_json="{"))
    )
    await send_request("GET", create_sign_in_path(service))
    for path in ("/schedules", "/schedules/job"):
        page = await (await send_request("GET", path)).text()
        assert "unreadable" in page.lower() and ">inbox<" not in page


async def test_dashboard_command_prints_valid_sign_in_link(send_request, rota):
    base_url, _, path = rota("dashboard").stdout.strip().rpartition("/")
    assert base_url == "http://127.0.0.1:7682"
    await send_request("GET", f"/{path}")
    assert (await send_request("GET", "/")).status == 200


def test_dashboard_import_does_not_load_jinja_or_markdown():
    script = "import sys, rota.web.dashboard; print({'jinja2', 'markdown_it'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
