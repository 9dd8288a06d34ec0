"""Tests of the network policy and the proxy.

Addresses other than those of the tests' servers are passed only to functions that send nothing.
"""

import asyncio
import socket
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from rota.common.errors import BadInput, PermissionDeniedError
from rota.domain.host_patterns import HostPattern
from rota.sandbox import proxy
from rota.sandbox.network import NetworkPolicy, is_public
from rota.tools.environment_prompt import describe_environment
from tests.fakes.site import FakeSite


def build_policy(*hosts, is_restricted=False):
    return NetworkPolicy(tuple(map(HostPattern.parse, hosts)), is_restricted)


def test_is_public_accepts_global_addresses():
    addresses = "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::"
    assert [address for address in addresses.split() if not is_public(address)] == []


def test_is_public_rejects_private_and_reserved_addresses():
    addresses = """0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
    192.0.0.192 168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254
    fec0::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1"""
    assert [address for address in addresses.split() if is_public(address)] == []


@pytest.mark.parametrize(
    ("entry", "name", "port", "expected"),
    [
        ("DB.internal.", "db.INTERNAL.", 5432, True),
        ("db.internal:5432", "db.internal", 5433, False),
        ("example.com", "api.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("*.example.com", "::1%.example.com", 443, False),
        ("[0:0::1]:8080", "::1", 8080, True),
    ],
)
def test_host_pattern_matches_expected_names_and_ports(entry, name, port, expected):
    assert HostPattern.parse(entry).matches_address(name, port) == expected


@pytest.mark.parametrize(
    "entry",
    [
        "",
        "*",
        "https://a.com",
        "a.com/x",
        "me@a.com",
        "a.com:0",
        "a.com:99999",
        "a b",
        "127.0.0.999",
    ],
)
def test_invalid_host_pattern_is_rejected(entry):
    with pytest.raises(BadInput, match="is not a host such as"):
        HostPattern.parse(entry)


def test_private_address_requires_listed_name_or_address():
    build_policy("db.internal:5432").check_address("db.internal", 5432, "10.0.0.5")
    build_policy("10.0.0.5").check_address("db.internal", 5432, "10.0.0.5")
    with pytest.raises(PermissionDeniedError, match=r"example\.com:5432 is not a public address"):
        build_policy("db.internal:5432").check_address("example.com", 5432, "10.0.0.5")


async def test_restricted_policy_does_not_resolve_unlisted_name(monkeypatch):
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: pytest.fail("getaddrinfo was called")
    )
    with pytest.raises(PermissionDeniedError, match="is not in this schedule's `hosts`"):
        await build_policy("api.example.com", is_restricted=True).resolve_host(
            "leak.example.com", 443
        )


async def test_name_with_any_private_address_is_denied(monkeypatch):
    address_infos = [(0, 0, 0, "", (address, 80)) for address in ("8.8.8.8", "127.0.0.1")]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: address_infos)
    with pytest.raises(PermissionDeniedError):
        await build_policy().resolve_host("example.com", 80)


@pytest.mark.parametrize("name", ["localhost", "127.1", "2130706433", "0x7f.0.0.1"])
async def test_loopback_is_denied_in_every_notation(name, site):
    with pytest.raises(PermissionDeniedError):
        await build_policy().resolve_host(name, site.port)


def test_secrets_or_mounts_restrict_network_in_environment_prompt(
    open_shell, secret_value, readable_directory
):
    def build_environment_prompt(**fields):
        return describe_environment(open_shell(**fields).sandbox, ["run_terminal_cmd"])

    assert build_environment_prompt().endswith("Network: public addresses.")
    assert "Network: none.\nRead-only: /data." in build_environment_prompt(
        mounts=[f"{readable_directory}:/data"]
    )
    assert build_environment_prompt(
        secrets=["DB_PASSWORD"], hosts=["10.0.0.5:5432", "mail:25"]
    ).endswith(
        "Network: only 10.0.0.5:5432, mail:25.\n"
        "Secrets in the environment, masked in output: DB_PASSWORD.\n"
        "For plain TCP to 10.0.0.5:5432, connect to 127.0.1.1:5432.\n"
        "For plain TCP to mail:25, connect to 127.0.1.2:10025."
    )


async def test_proxy_forwards_requests_and_tunnels_to_listed_host(open_shell, site):
    terminal = open_shell(hosts=["127.0.0.1"])
    site.pages["/big"] = "x" * 3_000_000
    assert await terminal(f"curl -s -d a=1 '{site.url}/post?q=2'") == "ok"
    assert await terminal(f"curl -s --proxytunnel {site.url}/big | wc -c") == "3000000\n"
    request = site.requests[0]
    assert (request.method, request.query, request.body) == ("POST", {"q": "2"}, b"a=1")


async def test_redirect_to_unlisted_server_is_denied(open_shell, site):
    terminal = open_shell(hosts=[f"127.0.0.1:{site.port}"])
    with FakeSite() as unlisted_site:
        site.pages["/"] = lambda request: web.Response(
            status=302, headers={"Location": unlisted_site.url}
        )
        assert "is not a public address" in await terminal(f"curl -sL --noproxy '' {site.url}")
    assert (len(site.requests), unlisted_site.requests) == (1, [])


async def test_listed_loopback_web_port_is_excluded_from_no_proxy(open_shell):
    assert await open_shell(hosts=["localhost:80"])("echo $NO_PROXY") == "127.0.0.1\n"


async def test_psql_connects_only_to_listed_database(open_shell, postgres):
    query = f"psql -h localhost -p {postgres.port} -U rota postgres -Atc 'select 6 * 7'"
    assert await open_shell(hosts=[f"localhost:{postgres.port}"])(query) == "42\n"
    assert "Connection refused" in await open_shell()(query, expected_exit_code=2)


async def test_data_sent_just_before_exit_is_forwarded(open_shell):
    received_byte_count = asyncio.get_running_loop().create_future()

    async def handle_connection(reader, writer):
        received_byte_count.set_result(len(await reader.read()))
        writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        terminal = open_shell(hosts=[f"127.0.0.1:{port}"])
        await terminal(f"head -c 2M /dev/zero > /dev/tcp/127.0.0.1/{port}")
        assert await received_byte_count == 2**21


def test_forwarded_request_uses_checked_host():
    head = (
        b"GET http://me:pw@Example.com:8080/a?b=1 HTTP/1.1\r\nHost: other\r\n"
        b"Proxy-Authorization: x\r\nConnection: keep-alive\r\nAccept: */*\r\n\r\n"
    )
    assert proxy.parse_request(head) == proxy.Request(
        "example.com",
        8080,
        b"GET /a?b=1 HTTP/1.1\r\nHost: Example.com:8080\r\n"
        b"Accept: */*\r\nConnection: close\r\n\r\n",
    )
    assert proxy.parse_request(b"CONNECT [::1]:443 HTTP/1.1\r\n\r\n") == proxy.Request(
        "::1", 443, b""
    )


def build_bytes_strategy(*fragments):
    """Return a Hypothesis strategy that concatenates `fragments` and short random byte strings."""
    return st.lists(st.sampled_from(fragments) | st.binary(max_size=2), max_size=6).map(b"".join)


@given(
    st.sampled_from([b"GET http://", b"GET http://a.com", b"CONNECT ", b"CONNECT a.com:", b"GET "]),
    build_bytes_strategy(
        b"a.com", b":", b"80", b"99999", b"@", b"[", b"::1", b"]", b"/", b"?", b"#", b"\\", b"%"
    ),
    st.lists(
        build_bytes_strategy(b"Host: b.com", b"Proxy-X: 1", b"A: b", b"\n", b"\r", b" "), max_size=3
    ),
)
def test_arbitrary_request_is_rejected_or_has_exactly_one_host(request_prefix, target, headers):
    with suppress(BadInput):
        request = proxy.parse_request(
            b"\r\n".join([request_prefix + target + b" HTTP/1.1", *headers, b"\r\n"])
        )
        assert request.host
        assert 0 < request.port < 65_536
        if request.head:
            lines = request.head.lower().splitlines()
            [host] = [line for line in lines if line.startswith((b"host:", b"proxy-"))]
            assert request.host.lower().encode() in host
            assert lines.index(b"") == len(lines) - 1
