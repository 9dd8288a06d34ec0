"""The tools that require a session."""
