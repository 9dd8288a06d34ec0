import asyncio
from contextlib import closing

import pytest

from rota.domain.settings import Settings
from rota.store.db import Database
from tests.harness import async_wait_until


@pytest.fixture
def db(clock):
    with closing(Database(Settings(), clock)) as db:
        yield db


async def is_blocked(task):
    for _ in range(10):
        await asyncio.sleep(0)
    return not task.done()


async def test_signals_during_iteration_cause_exactly_one_additional_iteration(db):
    watch = await anext(db.watch("first", "second"))
    assert not watch.is_signalled
    await db.write(lambda tx: tx.signal_topic("first"))
    await async_wait_until(lambda: watch.is_signalled)
    db.notify_topic("second")
    await anext(watch)

    next_iteration = asyncio.ensure_future(anext(watch))
    db.notify_topic("other")
    assert await is_blocked(next_iteration)
    db.notify_topic("second")
    assert await next_iteration is watch


async def test_timeout_causes_an_iteration_without_a_signal(db, clock):
    watch = await anext(db.watch("topic"))
    watch.timeout = 3600
    next_iteration = asyncio.ensure_future(anext(watch))
    assert await is_blocked(next_iteration)
    clock.advance_by(hours=1)
    assert await next_iteration is watch


async def test_exiting_watch_loop_unsubscribes_only_that_watch(db):
    remaining_watch = await anext(db.watch("shared"))
    async for _ in db.watch("shared", "exclusive"):
        break
    del _

    assert list(db._watches._topics) == ["shared"]
    db.notify_topic("shared")
    assert remaining_watch.is_signalled
