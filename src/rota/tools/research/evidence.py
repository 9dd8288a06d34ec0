"""Verification of a researcher's claims against the fetched pages in its transcript."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

from rota.domain.transcript_entries import Entry, ToolResult

MIN_QUOTATION_CHARS = 20  # alphanumeric; a shorter quotation matches almost any page
CONTEXT_CHARS = 200  # on each side of a quotation

_LINK_PATTERN = re.compile(r"\[([^\[\]]*)\]\((?:[^()\s]|\([^()\s]*\))*\)")
_PUNCTUATION_TABLE = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212",
    "------",
    "\"'`«»\u2018\u2019\u201a“”„\u2039\u203a「」\u00ad\u200b",
)


@dataclass(frozen=True)
class Source:
    url: str  # the final URL, after redirects
    title: str
    text: str  # the chunks that were fetched

    @cached_property
    def normalized_text(self) -> str:
        return normalize_text(self.text)


@dataclass(frozen=True)
class Claim:
    statement: str
    quotation: str
    url: str
    title: str = ""
    context: str = ""
    rejection_reason: str | None = None  # why it cannot be cited


def strip_links(text: str) -> str:
    """Return `text` with each Markdown link replaced by its label.

    This allows a quotation to omit link targets.
    """
    return _LINK_PATTERN.sub(r"\1", text)


def normalize_text(text: str) -> str:
    """Return `text` without links and quote marks, and with case, spaces and dashes normalized."""
    text = unicodedata.normalize("NFC", strip_links(text)).casefold()
    return " ".join(text.translate(_PUNCTUATION_TABLE).split())


def find_quotation(quotation: str, normalized_text: str) -> re.Match[str] | None:
    """Return the match of `quotation` in `normalized_text`, or None.

    A match cannot start or end inside a word or number: "safe" is not in "unsafe", nor "5" in
    "2.5".
    """
    escaped_quotation = re.escape(normalize_text(quotation).strip(" .,;…"))
    boundary = r"(?!(?<=[a-z0-9])[a-z0-9]|(?<=\d)[.,]\d|(?<=\d[.,])\d)"
    return re.search(f"{boundary}{escaped_quotation}{boundary}", normalized_text)


def check_claim(claim: Claim, sources: Mapping[str, Source]) -> Claim:
    """Return `claim` with its source and context from `sources`, or with a rejection reason."""
    if not (source := sources.get(_normalize_url(claim.url))):
        return replace(claim, rejection_reason="its source is not a page that was read")
    if sum(map(str.isalnum, normalize_text(claim.quotation))) < MIN_QUOTATION_CHARS:
        return replace(claim, rejection_reason="its quotation is too short to show anything")
    if not (match := find_quotation(claim.quotation, source.normalized_text)):
        return replace(claim, rejection_reason="its quotation is not in the page")
    context = source.normalized_text[
        max(match.start() - CONTEXT_CHARS, 0) : match.end() + CONTEXT_CHARS
    ]
    return replace(claim, url=source.url, title=source.title, context=context)


def collect_sources(entries: Sequence[Entry]) -> dict[str, Source]:
    """Return the pages fetched in `entries`, keyed by both requested and final URL."""
    sources: dict[str, Source] = {}
    final_urls: dict[str, str] = {}
    next_offsets: dict[str, int | None] = {}
    for entry in entries:
        if isinstance(entry, ToolResult) and (request := entry.keep.get("fetched")):
            page = json.loads(entry.text)
            url = final_urls[_normalize_url(request["url"])] = final_urls[
                _normalize_url(page["url"])
            ] = page["url"]
            previous_text = sources[url].text if url in sources else ""
            # Separate non-contiguous chunks, so that no quotation can span them.
            separator = "" if request["offset"] == next_offsets.get(url) else "\n\ufffc\n"
            sources[url] = Source(
                url, page.get("title", ""), previous_text + separator + page["text"]
            )
            next_offsets[url] = page.get("nextOffset")
    return {normalized_url: sources[url] for normalized_url, url in final_urls.items()}


def list_recorded_claims(entries: Sequence[Entry]) -> list[Claim]:
    """Return the unchecked claims that the `claim` tool recorded in `entries`."""
    results = (entry for entry in entries if isinstance(entry, ToolResult))
    return [Claim(**result.keep["claim"]) for result in results if "claim" in result.keep]


def list_checked_claims(entries: Sequence[Entry]) -> list[Claim]:
    """Return the claims in `entries`, checked and deduplicated.

    A rejected claim is omitted if another claim with the same statement passed.
    """
    sources = collect_sources(entries)
    claims = [check_claim(claim, sources) for claim in list_recorded_claims(entries)]
    accepted_statements = {claim.statement for claim in claims if not claim.rejection_reason}
    retained = (
        claim
        for claim in claims
        if not (claim.rejection_reason and claim.statement in accepted_statements)
    )
    return list(
        {
            (claim.statement, claim.rejection_reason or claim.url): claim for claim in retained
        }.values()
    )


def _normalize_url(url: str) -> str:
    return unquote(url.strip().partition("#")[0]).removesuffix("/")
