import os

import pytest

from tests.fakes.hub import Hub
from tests.fakes.weights import build_model_files


@pytest.fixture
def database_backend(home):
    """Use only SQLite, because these tests do not depend on the database backend."""
    return "sqlite"


@pytest.fixture(autouse=True)
def hub(home, tmp_path):
    """A fake hub that serves `acme/tiny`, which replies "Hello.". It receives no real token."""
    with Hub() as hub:
        os.environ.pop("HF_TOKEN", None)
        os.environ.update(HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "huggingface"))
        hub.repositories["acme/tiny"] = build_model_files()
        yield hub
