import random
import sys
import tracemalloc

import pytest
from markdown_it import MarkdownIt

from rota.delivery.markdown import split_text

PARSER = MarkdownIt("commonmark").enable("table")


def iter_parts(text, limit):
    """Split `text` and yield its parts, each of at most `limit` characters.

    Assert that each split shortens the remaining text.
    """
    while text:
        head, rest = split_text(text, limit)
        assert len(head) <= limit and len(rest) < len(text)
        yield head
        text = rest


def parse_words(*texts):
    """Return each word of `texts` with its context: prose, a code language or a table header."""
    words = []
    for text in texts:
        context, header = "prose", ""
        for token in PARSER.parse(text):
            if token.type == "fence":
                words += [(word, f"code {token.info}") for word in token.content.split()]
            elif token.type in ("thead_open", "tbody_open", "table_close"):
                context = {"thead_open": "header", "tbody_open": header}.get(token.type, "prose")
                header = ""
            elif context == "header":
                header += token.content
            else:
                words += [(word, context) for word in token.content.split()]
    return words


def generate_document(rng):
    """Return random Markdown with code blocks, tables, paragraphs and headings, using `rng`."""

    def generate_words(max_count):
        return " ".join(f"w{rng.randrange(999)}" for _ in range(rng.randint(1, max_count)))

    def generate_code_block():
        fence = rng.choice(["````", "~~~", "  ````"])
        lines = [
            generate_words(8),
            generate_words(90),
            "",
            "```",
            "| a |",
            "|---|",
            f"      {fence}",
        ]
        body = rng.choices(lines, [20, 1, 2, 1, 1, 1, 1], k=rng.randint(1, 25))
        return "\n".join([fence + rng.choice(["", "py"]), *body, fence])

    def generate_table():
        rows = [
            f"| {generate_words(rng.choice([3, 3, 30]))} | {generate_words(2)} |" for _ in range(9)
        ]
        body = rng.choices([*rows, "| - | - |"], k=rng.randint(1, 20))
        return "\n".join([f"| {generate_words(2)} | {generate_words(2)} |", "|---|:-:|", *body])

    block_generators = [
        generate_code_block,
        generate_table,
        lambda: generate_words(150),
        lambda: f"# {generate_words(3)}",
    ]
    return "\n\n".join(rng.choice(block_generators)() for _ in range(rng.randint(1, 6)))


def test_split_preserves_word_order_and_fence_or_table_context():
    for seed in range(150):
        rng = random.Random(seed)
        text = generate_document(rng)
        assert parse_words(*iter_parts(text, rng.randint(250, 600))) == parse_words(text), seed


def test_split_of_random_text_terminates_and_preserves_letters():
    fragments = ["`", "```", "~~~", "|", "|-|", "\n", "\n", "\r\n", " ", "\t", "`" * 70, "| " * 40]
    for seed in range(500):
        rng = random.Random(seed)
        text = "".join(rng.choice([*fragments, chr(0x4E00 + index)]) for index in range(300))
        letters = filter(str.isalpha, "".join(iter_parts(text, rng.randint(40, 300))))
        assert list(dict.fromkeys(letters)) == list(filter(str.isalpha, text)), seed


@pytest.mark.parametrize(
    "unit", ["x", "\n", "`", "```\n", "|a|\n|-|\n", "```\n" + "x" * 130 + "\n"]
)
def test_split_call_count_is_linear_in_text_length(unit):
    def count_profile_events(size):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            list(iter_parts((unit * size)[:size], 250))
        finally:
            sys.setprofile(None)
        return len(events)

    assert count_profile_events(16_000) < 10 * count_profile_events(2_000)


def test_split_prefers_paragraph_boundary():
    assert split_text("one two three\n\nfour\nfive six", 22) == (
        "one two three\n",
        "four\nfive six",
    )


@pytest.mark.parametrize(
    ("opening", "margin"), [("- ```py", "  "), ("> ```py", "> "), ("1. Run:\n   ```py", "   ")]
)
def test_fence_in_list_or_quote_is_reopened_in_every_part(opening, margin):
    code = "".join(f"{margin}line_{index} = 1\n" for index in range(60))
    text = f"{opening}\n{code}{margin}```\n\nThe end."
    parts = list(iter_parts(text, 200))
    assert len(parts) > 3
    assert parse_words(*parts) == parse_words(text)


def test_wide_table_with_short_rows_is_split_in_bounded_memory():
    table = "|a" * 256 + "\n" + "|-" * 256 + "\n" + "x\n" * 256
    tracemalloc.start()
    try:
        split_text(f"{table}\n{table}", 2_000)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000
