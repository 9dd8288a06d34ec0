"""Rota runs AI-agent work while nobody is watching, and accounts for all of it.

    scheduler · webhook · person  →  run or turn  →  agent loop ⇄ tools  →  one commit  →  outbox

The layers, top first. Imports point down only.

    cli, python_api   frontends that start a process
    service           builds a process's dependencies and supervises its loops
    web, mcp, slack   frontends inside a process: parse, call an operation, format the result
    sessions          turns, slash commands, goals, and the tools that only a session has
    operations        one function for each use case
    triggers          the scheduler and webhooks, which create runs
    runs              creating a run, executing its job, committing its outcome
    tools             what a model can call
    agent             the loop, model calls, budgets, background tasks
    delivery          the outbox, incidents, transports
    sandbox           processes, isolation, the network policy
    workers           the durable queue, heartbeats, recovery, retention
    store             all SQL, and migrations
    domain            settings, the schedule spec, destinations, records, views
    common            the clock, errors, text, logs, tracing, back-off
"""

lazy from rota.common.errors import BadInput
lazy from rota.operations import Result
lazy from rota.python_api import Rota

__all__ = ["BadInput", "Result", "Rota"]
