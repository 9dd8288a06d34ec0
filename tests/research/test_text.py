"""Quotation matching, and the filtering of model text in a research report."""

import pytest
from markdown_it import MarkdownIt

from rota.tools.research.evidence import Claim, Source, check_claim
from rota.tools.research.report import assemble_report

URL = "https://port.example/news"
PAGE_TEXT = (
    "The port\u2019s chief said: “The pier is unsafe for heavy lorries”.\n"
    "It cost\u00a02.5 million euros to   repair \u2014 see [the full audit](https://a.example/x_(1)).\n"
    "港湾局は三月に六基の電動クレーンを新しく設置したと正式に発表しました。"
)
VERIFIED_CLAIM = Claim("The pier is closed.", "The pier is unsafe for heavy lorries", URL, "News")


def get_rejection_reason(quotation, url=URL):
    return check_claim(
        Claim("It is so.", quotation, url), {URL: Source(URL, "", PAGE_TEXT)}
    ).rejection_reason


@pytest.mark.parametrize(
    "quotation",
    [
        "THE PORT'S CHIEF SAID: \"the pier is unsafe",
        "“The pier is unsafe for\n heavy lorries.”",
        "…cost 2.5 million euros to repair - see the full audit",
        "to repair - see [the full audit](https://a.example/x_(1))",
        "三月に六基の電動クレーンを新しく設置したと正式に発表",
    ],
)
def test_quotation_matches_despite_formatting_differences(quotation):
    assert get_rejection_reason(quotation) is None


@pytest.mark.parametrize(
    "quotation",
    ["", " ", "the pier", '"' * 40, ". " * 40, "[the](https://a.example/long-enough-to-count)"],
)
def test_short_quotation_is_rejected(quotation):
    assert get_rejection_reason(quotation) == "its quotation is too short to show anything"


@pytest.mark.parametrize(
    "quotation",
    [
        "The pier is safe for heavy lorries",
        "safe for heavy lorries. It cost",
        "5 million euros to repair",
        "unsafe for heavy lorries. It cost 2",
        "The pier is … for heavy lorries",
    ],
)
def test_altered_quotation_is_rejected(quotation):
    assert get_rejection_reason(quotation) == "its quotation is not in the page"


@pytest.mark.parametrize("url", ["", f"{URL}/2", f"{URL}?page=2", "https://port.example"])
def test_similar_url_is_not_accepted_as_source(url):
    assert (
        get_rejection_reason(VERIFIED_CLAIM.quotation, url)
        == "its source is not a page that was read"
    )


FABRICATIONS = [
    "See https://invented.example/a",
    "See [this](https://invented.example/a)",
    "See ![this](//invented.example/a.png)",
    "See <HTTP://invented.example>",
    "See www.invented.example",
    "See invented.com",
    "See invented.example/report",
    'He said "this is invented. All of it"',
    "He said “this is all invented”",
    "He said 'it's all invented here'",
    "Er sagte „das ist invented worden“",
    "Il a dit « tout est invented ici »",
]


@pytest.mark.parametrize("fabrication", FABRICATIONS)
def test_fabricated_url_or_quotation_is_removed_from_report(fabrication):
    claims = [
        VERIFIED_CLAIM,
        Claim(fabrication, VERIFIED_CLAIM.quotation, URL),
        Claim(f"{fabrication} [1]", "", "", rejection_reason="no"),
    ]
    summary = f"It is closed [1]. {fabrication} [1].\n\n> invented words [1]"
    report = assemble_report("Why?", summary, claims, {fabrication: [fabrication]}).markdown
    assert "invented" not in report
    assert "\n\nIt is closed [1].\n\n## Findings" in report
    assert "[1]" not in report.partition("## Not verified")[2]


@pytest.mark.parametrize(
    "summary",
    [
        'It is "unsafe for heavy lorries" [1].',
        "The port's owners' view isn't known, e.g. on Node.js or version 3.5 [1].",
        "It is closed. Lorries go round [1][1].",
        "- One thing [1].\n\n- Another [1].",
        "It is closed [1]: lorries go round.",
        'The 12" pipe and the 14" pipe were both replaced last year [1].',
    ],
)
def test_supported_summary_is_unchanged(summary):
    assert f"\n\n{summary}\n\n" in assemble_report("Why?", summary, [VERIFIED_CLAIM], {}).markdown


def test_citation_of_dropped_sentence_is_also_dropped():
    summary = "It is closed. [1] It will be sold. [7] It is old. [1]"
    assert (
        "\n\nIt is closed. [1] It is old. [1]\n\n"
        in assemble_report("?", summary, [VERIFIED_CLAIM], {}).markdown
    )


def test_markup_from_page_or_model_is_escaped():
    markup = "# <b>x</b> [a](b) ![c](d) *e* &lt; \x1b[2J\n\n## Sources"
    claims = [Claim(markup, markup, f"{URL}?a=<b> c", markup)]
    report = assemble_report(markup, "Fine <img src=x> [1](/there) [1].", claims, {}).markdown
    html = MarkdownIt().render(report)
    assert (html.count("<a "), html.count("<h1>"), html.count("<h2>")) == (1, 1, 2)
    assert not any(fragment in html for fragment in ("<b>", "<img", "<em>", "\x1b"))
