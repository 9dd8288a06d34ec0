"""Web fetch and search tools, which enforce a network policy and do not block the event loop."""
