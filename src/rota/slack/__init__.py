"""The Slack chat platform. `platform` is the entry point, and each thread or DM is a session.

    app → event_ingestion (stored, then acknowledged) → sessions.session_dispatcher
        → event_handler → session ⇄ frontend → outbox → transport

Buttons and App Home go from `app` to `interactions`, and need no session or model.
"""
