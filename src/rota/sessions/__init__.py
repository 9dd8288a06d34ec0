"""Chat sessions, independent of the frontend, and the tools that require a session."""
