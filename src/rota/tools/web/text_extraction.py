"""Text extraction from a download. It runs in a worker, which imports each parser on demand."""

import json
import re
from contextlib import suppress
from io import BytesIO

lazy import feedparser
lazy import trafilatura
lazy from pypdf import PdfReader

from rota.common.text import format_preview, strip_controls

MAX_TEXT_CHARS = 1_000_000

_FEED_PATTERN = re.compile(r"\s*(<[?!][^>]*>\s*)*<(rss|feed|rdf:RDF)[\s>]")
_HTML_PATTERN = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)

TitleAndText = tuple[str, str]


class UnreadableContentError(Exception):
    pass


def extract_text(data: bytes, url: str, content_type: str, charset: str | None) -> dict[str, str]:
    """Return the `title` and `text` of `data`, with the text truncated to MAX_TEXT_CHARS.

    `content_type` is a format hint, `charset` is the encoding, and `url` is the base of relative
    links.
    """
    title, text = _extract_by_format(data, url, content_type, charset)
    if len(text) > MAX_TEXT_CHARS:
        text = f"{text[:MAX_TEXT_CHARS]}\n[… cut at {MAX_TEXT_CHARS:,} characters]"
    return {"title": strip_controls(" ".join(title[:10_000].split())), "text": strip_controls(text)}


def _extract_by_format(
    data: bytes, url: str, content_type: str, charset: str | None
) -> TitleAndText:
    """Detect the format of `data`, and return its title and text.

    The content takes precedence over `content_type`, which servers often set incorrectly. `charset`
    is the encoding, and `url` is the base of relative links.
    """
    if data.lstrip().startswith(b"%PDF-"):
        return _extract_pdf(data)
    text = data.decode(charset or "utf-8", "replace").removeprefix("\ufeff")
    prefix = text[:2_000]
    if "\0" in prefix:
        raise UnreadableContentError(f"content type {format_preview(content_type)} is not text.")
    if _FEED_PATTERN.match(prefix):
        return _extract_feed(data, url, charset)
    with suppress(ValueError, RecursionError):
        return "", json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":"))
    if "html" in content_type or (content_type != "text/plain" and _HTML_PATTERN.match(prefix)):
        return _extract_html(text if charset else data, url) or ("", _strip_tags(text))
    return "", text


def _extract_html(page: str | bytes, url: str) -> TitleAndText | None:
    """Return the title and main text of `page`, or None if it is only an HTML fragment.

    `url` is the base of relative links.
    """

    tree = trafilatura.load_html(page)
    if tree is None:
        return None
    title = tree.findtext(".//title") or ""
    # Extract plain text: Markdown would escape underscores in a secret and prevent its masking.
    main_text = trafilatura.extract(tree, url, include_links=True, favor_recall=True)
    return title, main_text or trafilatura.html2txt(page)


def _strip_tags(html: str) -> str:
    return trafilatura.html2txt(f"<html><body>{html}</body></html>")


def _extract_feed(data: bytes, url: str, charset: str | None) -> TitleAndText:
    """Return the title of the RSS or Atom feed in `data`, and its entries as text.

    `charset` is the encoding, and `url` is the base of relative links.
    """
    # Pass a stream, because feedparser opens any other argument as a path or URL.
    content_type = f"application/xml; charset={charset}" if charset else "application/xml"
    headers = {"content-location": url, "content-type": content_type}
    feed = feedparser.parse(BytesIO(data), response_headers=headers)
    entries = [
        (
            f"## {entry.get('title', '')}",
            entry.get("link"),
            entry.get("published") or entry.get("updated"),
            format_preview(_strip_tags(entry.get("summary", "")), 1_000),
        )
        for entry in feed.entries
    ]
    listing = "\n\n".join("\n".join(filter(None, lines)) for lines in entries)
    return feed.feed.get("title", ""), listing


def _extract_pdf(data: bytes) -> TitleAndText:
    """Return the title and text of the PDF in `data`.

    Raise UnreadableContentError if the PDF contains no text.
    """
    document, text = PdfReader(BytesIO(data)), ""
    for page in document.pages:
        text += f"{page.extract_text()}\n\n"
        if len(text) > MAX_TEXT_CHARS:
            break
    if not text.strip():
        raise UnreadableContentError("the PDF contains no text. It may be a scan.")
    return str((document.metadata and document.metadata.title) or ""), text.strip()
