"""`rota init`: sets up a model, then Slack, then a first schedule."""
