from tests.chat.conftest import terminal

__all__ = ["terminal"]
