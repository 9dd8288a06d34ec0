"""A script that kills the scheduler with SIGKILL at each write in turn, then after its commit.

It prints the numbers of runs, queued workflows and due schedules that remain after each kill.
"""

import json
import os
import signal
from contextlib import closing
from itertools import count

import sqlalchemy as sa
from dbos import DBOS, DBOSClient

from rota.domain.settings import Settings
from rota.store import schedules, view_queries
from rota.store.db import Database
from rota.triggers import scheduler
from rota.workers.queue import Queue


def kill_current_process():
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(fatal_write_number):
    """Process one batch of due schedules, and kill this process after write `fatal_write_number`.

    Writes are numbered from 1. If the batch has fewer writes, kill the process after the commit.
    """
    db = Database(Settings())
    queue = Queue(db, "crashing", 1)
    write_counter = count(1)

    @sa.event.listens_for(db.engine, "after_cursor_execute")
    def kill_at_fatal_write(connection, cursor, statement, *_):
        if (
            not statement.startswith(("SELECT", "BEGIN"))
            and next(write_counter) == fatal_write_number
        ):
            kill_current_process()

    with db.begin_write() as tx:
        scheduler.process_due_batch(tx, queue.enqueue_runs, tx.now)
    kill_current_process()


def count_stored_state():
    """Return the numbers of runs, workflows and schedules with a next slot."""
    with closing(Database(Settings())) as db, db.begin_read() as tx:
        client = DBOSClient(system_database_engine=db.engine, application_name="rota")
        workflows = client.list_workflows(load_input=False, load_output=False)
        return [
            len(view_queries.list_runs(tx)),
            len(workflows),
            len(schedules.list_upcoming_schedules(tx)),
        ]


if __name__ == "__main__":
    with closing(Database(Settings())) as db:
        DBOS.migrate(db.engine.url.render_as_string(hide_password=False))
    states = []
    while not states or states[-1] == states[0]:
        if not (child_pid := os.fork()):
            run_until_killed(len(states) + 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == -signal.SIGKILL
        states.append(count_stored_state())
        assert len(states) < 20, states
    print(json.dumps(states))
