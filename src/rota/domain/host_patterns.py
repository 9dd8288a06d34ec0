"""Entries of a schedule's `hosts`: a name, `*.name` or IP address, with an optional port."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from rota.common.errors import BadInput
from rota.common.text import format_preview

_NAME_PATTERN = re.compile(r"(\*\.)?[\w.-]{1,253}|[0-9a-f:.]+")


@dataclass(frozen=True)
class HostPattern:
    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> HostPattern:
        """Parse `text` as `host[:port]` and return the pattern. Raise BadInput if it is invalid."""
        try:
            url = urlsplit(f"//{text.strip()}")
            name, port = normalize_host(url.hostname or ""), url.port
            if re.fullmatch(r"[\d.]+|.*:.*", name):
                ip_address(name)
            if _NAME_PATTERN.fullmatch(name) and port != 0 and not re.search("[/@?#]", text):
                return cls(name, port)
        except ValueError:
            pass
        raise BadInput(
            f"{format_preview(text)!r} is not a host such as api.example.com or db.internal:5432."
        )

    def matches_address(self, name: str, port: int) -> bool:
        """Return whether this pattern matches the host `name` and `port`."""
        name = normalize_host(name)
        is_wildcard_match = (
            self.name.startswith("*.") and name.endswith(self.name[1:]) and ":" not in name
        )
        return (is_wildcard_match or name == self.name) and self.port in (None, port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name


def normalize_host(name: str) -> str:
    """Return `name` as a canonical IP address, or in lowercase without a trailing dot."""
    try:
        return str(ip_address(name))
    except ValueError:
        return name.lower().removesuffix(".")
