"""The HTTP frontends: the JSON API, the dashboard, webhooks and metrics."""
