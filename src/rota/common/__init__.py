"""Domain-independent code: time, errors, text, logging and tracing."""
