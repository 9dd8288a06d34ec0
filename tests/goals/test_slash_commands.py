"""Property and fuzz tests of slash command parsing and handling."""

import random

from hypothesis import given
from hypothesis import strategies as st

from rota.sessions import slash_commands
from tests.fakes.model import HANG
from tests.goals.conftest import send_as_user

ARGUMENT_FRAGMENTS = [
    *("--budget", "--verify", "\u2014verify", "=", '"', "'", "`", "\u201c", "\u201d", "\n", "\0"),
    *("every", "5m", "0s", "-1", "9" * 30, "\u0663", "\ud800", "fix it", "deep-research", "{"),
    *("status", "pause", "resume", "clear", "list", "delete", "kill", "runs", "../x", "%s"),
]


@given(st.text(), st.text())
def test_parse_command_requires_alphabetic_name_and_preserves_arguments(word, rest):
    text = f"/{word} {rest}"
    first_word = text.split()[0]
    arguments = text.removeprefix(first_word).strip()
    assert slash_commands.parse_command(text) == (
        (first_word[1:].lower(), arguments) if first_word[1:].isalpha() else None
    )
    assert slash_commands.parse_command(f"say {text}") is None


async def test_random_arguments_return_answer_or_error_message(chat, model):
    model.respond = lambda request: HANG
    rng, kinds = random.Random(0), set()
    for _ in range(600):
        words = rng.choices(ARGUMENT_FRAGMENTS, k=rng.randint(0, 4))
        text = (
            f"/{rng.choice(list(slash_commands.COMMANDS))} {rng.choice([' ', ' ', '']).join(words)}"
        )
        message = await send_as_user(chat, "operator", text)
        assert message.text.strip().encode(), text
        kinds.add(message.kind)
    assert kinds == {"answer", "error"}
