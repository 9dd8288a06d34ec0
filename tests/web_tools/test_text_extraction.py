"""Text extraction from each supported content type."""

import pytest

from rota.tools.web.text_extraction import UnreadableContentError, extract_text

URL = "https://example.com/news/today"
PROSE = "The harbour reopened on Monday, after engineers had inspected every one of its cranes. "


def build_pdf(text):
    """Return a one-page PDF that contains `text`."""
    content = f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources "
        "<< /Font << /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
    ]
    body, xref_table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, pdf_object in enumerate(objects, 1):
        xref_table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{pdf_object}\nendobj\n"
    trailer = f"trailer << /Size 5 /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF"
    return f"{body}{xref_table}{trailer}".encode()


def test_article_keeps_text_and_links_and_drops_boilerplate():
    html = f"""<!doctype html><html><head><title>Harbour\n news</title><script>track()</script>
    </head><body><nav><a href="/login">Sign in</a></nav><article><h1>Reopened</h1>
    <p>{PROSE * 5} See <a href="/report">the report</a>.</p></article></body></html>"""
    page = extract_text(html.encode(), URL, "text/html", None)
    assert page["title"] == "Harbour news"
    assert PROSE in page["text"]
    assert "[the report](https://example.com/report)" in page["text"]
    assert "Sign in" not in page["text"]
    assert "track()" not in page["text"]


@pytest.mark.parametrize(
    ("data", "content_type", "charset", "expected"),
    [
        (b'{\n  "caf\\u00e9": [1, 2]\n}', "application/json", None, '{"café":[1,2]}'),
        (b'{"cut": ', "application/json", None, '{"cut": '),
        (b"a,b\r\n1,2", "text/csv", None, "a,b\n1,2"),
        (b"<html> is a tag", "text/plain", None, "<html> is a tag"),
        ("привет".encode("koi8-r"), "text/plain", "koi8-r", "привет"),
        ("café".encode("utf-8-sig"), "text/plain", None, "café"),
        ("café".encode("utf-16"), "text/plain", "utf-16", "café"),
        ("<html><p>café</p></html>".encode("cp1252"), "text/html", "cp1252", "café"),
        ('<html><meta charset="sjis"><p>東京</p></html>'.encode("sjis"), "text/html", None, "東京"),
        (b"All <b>good</b>", "text/html", None, "All good"),
        (b"OK", "text/html", None, "OK"),
        (b"", "text/html", None, ""),
        (b"\x1b[31mred\x07", "text/plain", None, "red\ufffd"),
        (build_pdf("Revenue rose"), "application/octet-stream", None, "Revenue rose"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_each_content_type_is_extracted_as_text(data, content_type, charset, expected):
    assert extract_text(data, URL, content_type, charset)["text"] == expected


@pytest.mark.parametrize(
    "feed",
    [
        """<?xml version="1.0"?><rss version="2.0"><channel><title>Releases</title><item>
        <title>v2</title><link>https://example.com/v2</link><pubDate>2027-01-02</pubDate>
        <description>&lt;p&gt;Faster.&lt;/p&gt;</description></item></channel></rss>""",
        """<feed xmlns="http://www.w3.org/2005/Atom"><title>Releases</title><entry><title>v2</title>
        <link href="/v2"/><updated>2027-01-02</updated><content>Faster.</content></entry></feed>""",
    ],
    ids=["rss", "atom"],
)
def test_feed_is_detected_regardless_of_content_type(feed):
    assert extract_text(feed.encode(), URL, "text/html", None) == {
        "title": "Releases",
        "text": "## v2\nhttps://example.com/v2\n2027-01-02\nFaster.",
    }


def test_feed_external_entity_is_not_resolved(tmp_path):
    (tmp_path / "private").write_text("do-not-read")
    feed = f"""<?xml version="1.0"?>\n<!DOCTYPE rss [<!ENTITY x SYSTEM "file://{tmp_path}/private">]>
    <rss version="2.0"><channel><item><title>Look &x;</title></item></channel></rss>"""
    text = extract_text(feed.encode(), URL, "application/rss+xml", None)["text"]
    assert "Look" in text
    assert "do-not-read" not in text


def test_content_without_text_is_rejected():
    with pytest.raises(UnreadableContentError, match="content type image/png is not text"):
        extract_text(b"\x89PNG\r\n\x1a\n\0\0\0\r", URL, "image/png", None)
    with pytest.raises(UnreadableContentError, match="may be a scan"):
        extract_text(build_pdf(""), URL, "application/pdf", None)


def test_text_over_limit_is_truncated_with_marker():
    text = extract_text(b"x" * 2_000_000, URL, "text/plain", None)["text"]
    assert text == "x" * 1_000_000 + "\n[… cut at 1,000,000 characters]"
