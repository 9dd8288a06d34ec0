"""Report assembly. The layout and source list are generated. Model text is escaped, and any URL or
quotation that is not in the evidence is removed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from rota.common.text import format_preview, strip_controls
from rota.tools.research.evidence import Claim, find_quotation, normalize_text, strip_links

_LINK_PLACEHOLDER, _QUOTATION_PLACEHOLDER = "(link removed)", "(quotation removed)"
_CITATION = re.compile(r"\[(\d{1,4}(?:, ?\d{1,4})*)\]")
_URL = re.compile(r"(?:\b[a-z]{2,10}://|\bwww\.|\bmailto:)\S*[^\s.,;:!?)]", re.IGNORECASE)
# Bare domains, which chat clients also autolink. Names such as Node.js and setup.py do not match.
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w-]+\.)+"
    r"(?:[a-z]{2,}/\S*[\w/]|(?:com|org|net|edu|gov|int|info|io|ai|co|dev|app|eu|uk|de)\b)",
    re.IGNORECASE,
)
_QUOTED = re.compile(
    r'(?<!\d)["“”„][^"“”„]*(?:["“”]|$)|«[^«»]*»|»[^«»]*«|「[^「」]*」'
    r"|(?<!\w)['\u2018](?:[^'\u2018\u2019]|(?<=\w)['\u2019](?=\w))+['\u2019](?!\w)"
)
_BLOCK_SEPARATOR = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*+>#]|\d+\.|\[\d+\]:?) )")
_BULLET = re.compile(r"\s*(?:[-*+]|\d+\.) ")
_SENTENCE_END = re.compile(r"(?<=[.!?\]]) (?=[^\[a-z])")
_MARKUP = re.compile(r"[\\*\[\]<~]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|^[#>]|^`(?=``)")


@dataclass(frozen=True)
class Report:
    markdown: str
    gaps: Sequence[str] = ()  # the causes of incomplete steps
    verified_count: int = 0  # number of verified claims

    @property
    def is_partial(self) -> bool:
        return bool(self.gaps)


def number_sources(verified: Sequence[Claim]) -> dict[str, int]:
    """Return the citation number of each URL in `verified`, in order of first appearance."""
    return {
        url: number for number, url in enumerate(dict.fromkeys(claim.url for claim in verified), 1)
    }


def assemble_report(
    question: str, summary: str, claims: Sequence[Claim], gaps: Mapping[str, Sequence[str]]
) -> Report:
    """Return the Markdown report on `question`, built from `summary`, `claims` and `gaps`.

    `gaps` maps each cause of failure to the labels of the incomplete steps.
    """
    verified = [claim for claim in claims if not claim.rejection_reason]
    source_numbers = number_sources(verified)
    evidence = normalize_text(
        "\n\ufffc\n".join([question, *source_numbers, *(claim.quotation for claim in verified)])
    )

    def sanitize_text(text: str) -> str:
        return _escape_markdown(_CITATION.sub("", _remove_unverified(text, evidence)))

    blocks = [f"# {_escape_markdown(format_preview(question, 200))}"]
    if gaps:
        blocks.append("**Partial report.** Some of the work was not finished: see the end.")
    if verified:
        blocks += _filter_paragraphs(summary, evidence, source_numbers.values())
        blocks.append("## Findings")
        blocks += [
            f"- {sanitize_text(claim.statement)} [{source_numbers[claim.url]}]\n"
            f"  > {_escape_markdown(strip_links(claim.quotation))}"
            for claim in verified
        ]
    else:
        blocks.append("No claim could be verified, so this report has no answer and no sources.")
    if rejected_lines := [
        f"- {sanitize_text(claim.statement)} _({claim.rejection_reason})_"
        for claim in claims
        if claim.rejection_reason
    ]:
        blocks += [
            "## Not verified",
            "Do not rely on these.",
            "\n".join(dict.fromkeys(rejected_lines)),
        ]
    if verified:
        titles = {claim.url: claim.title for claim in verified}
        blocks += [
            "## Sources",
            "\n".join(
                _format_source(number, url, titles[url]) for url, number in source_numbers.items()
            ),
        ]
    if gaps:
        blocks.append("## Not finished")
    for cause, step_labels in gaps.items():
        blocks += [
            sanitize_text(cause),
            "\n".join(
                f"- {sanitize_text(format_preview(step_label, 200))}" for step_label in step_labels
            ),
        ]
    return Report("\n\n".join(blocks), list(gaps), len(verified))


def _format_source(number: int, url: str, title: str) -> str:
    link = f"<{quote(url, safe='%/:?#@!$&()*+,;=[]~')}>"
    return f"{number}. {_escape_markdown(title)}: {link}" if title else f"{number}. {link}"


def _filter_paragraphs(
    summary: str, evidence: str, source_numbers: Collection[int]
) -> Iterator[str]:
    """Yield the escaped paragraphs of `summary`, without sentences that fail verification.

    A sentence fails if it cites a number not in `source_numbers`, or has a link or quotation not in
    `evidence`. A paragraph left without a citation is dropped.
    """

    def is_supported(sentence: str) -> bool:
        cited_numbers = {
            int(number)
            for citation in _CITATION.findall(sentence)
            for number in citation.split(",")
        }
        return (
            cited_numbers <= {*source_numbers}
            and _LINK_PLACEHOLDER not in sentence
            and _QUOTATION_PLACEHOLDER not in sentence
        )

    for block in _BLOCK_SEPARATOR.split(re.sub(r"(?m)^ *[#>].*", "", summary)):
        bullet = _BULLET.match(block)
        text = _remove_unverified(block[bullet.end() if bullet else 0 :], evidence)
        text = " ".join(filter(is_supported, _SENTENCE_END.split(text)))
        if _CITATION.search(text) and not _CITATION.match(text):  # skip reference lists
            escaped_text = re.sub(r"\\\[([\d, ]+)\\\](?!\()", r"[\1]", _escape_markdown(text))
            yield f"- {escaped_text}" if bullet else escaped_text


def _remove_unverified(text: str, evidence: str) -> str:
    """Return `text` with placeholders for URLs, and for domains and quotations not in `evidence`.

    An unverified quotation of a short term only has its quote marks removed.
    """

    def replace_domain(match: re.Match[str]) -> str:
        return match[0] if find_quotation(match[0], evidence) else _LINK_PLACEHOLDER

    def replace_quotation(match: re.Match[str]) -> str:
        if find_quotation(match[0], evidence):
            return match[0]
        is_term = len(match[0]) < 20 and len(match[0].split()) <= 2
        return match[0].strip("\"'“”„«»「」\u2018\u2019") if is_term else _QUOTATION_PLACEHOLDER

    text = " ".join(text.replace("**", "").split())
    return _QUOTED.sub(
        replace_quotation, _DOMAIN.sub(replace_domain, _URL.sub(_LINK_PLACEHOLDER, text))
    )


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(strip_controls(text).split()))
