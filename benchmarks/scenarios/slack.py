"""The Slack assistant's acknowledgement latency."""

import asyncio
import random
import sys
from statistics import median, quantiles

from driver import RotaInstance

from scenarios import Measurements, format_milliseconds, register_scenario
from tests.fakes.slack import TOKEN
from tests.fakes.slack_events import APP_TOKEN, MENTION, SIGNING_SECRET, FakeWorkspace

DURATION_SECONDS = 30
MESSAGE_INTERVAL_SECONDS = 10  # in each thread


@register_scenario("slack-acks-http", 100)
def measure_slack_acks_http(rota: RotaInstance, thread_count: int) -> Measurements:
    """Measure the acknowledgement latency of signed HTTP events, with many busy threads."""
    return _measure_acks(rota, thread_count, socket=False)


@register_scenario("slack-acks-socket", 100)
def measure_slack_acks_socket(rota: RotaInstance, thread_count: int) -> Measurements:
    """Measure the acknowledgement latency of Socket Mode events, with many busy threads."""
    return _measure_acks(rota, thread_count, socket=True)


def _measure_acks(rota: RotaInstance, thread_count: int, *, socket: bool) -> Measurements:
    """Send messages in `thread_count` threads, and yield the acknowledgement latencies."""
    # Two calls a turn, so that each thread is still busy when its next message comes.
    rota.model.delay_seconds, rota.model.final_tool = MESSAGE_INTERVAL_SECONDS / 2, None
    rota.model.tool = ("listScheduledTasks", {})
    with FakeWorkspace() as slack:
        rota.env |= {"SLACK_BOT_TOKEN": TOKEN, "ROTA_SLACK_API_URL": slack.api_url}
        if socket:
            rota.start_server(SLACK_APP_TOKEN=APP_TOKEN)
            rota.wait_until(lambda: slack.sockets)
        else:
            rota.start_server(SLACK_SIGNING_SECRET=SIGNING_SECRET)
            slack.request_url = rota.list_events("serving")[0]["url"] + "/slack/events"
        slack.send_dm("U0ALICE", "hello")  # a server's first turn loads what later ones reuse
        rota.wait_until(slack.list_posts)
        slack.ack_latencies.clear()

        async def send_messages(index: int) -> None:
            user, channel, thread_ts = f"U0P{index}", f"C0T{index}", None
            slack.users[user] = {"name": f"person{index}"}
            slack.channels[channel] = {"name": f"topic{index}", "is_member": True}
            await asyncio.sleep(random.Random(index).uniform(0, MESSAGE_INTERVAL_SECONDS))
            for _ in range(DURATION_SECONDS // MESSAGE_INTERVAL_SECONDS):
                message, events = slack.build_message(
                    user, channel, f"{MENTION} How is it?", thread_ts
                )
                thread_ts = thread_ts or message["ts"]
                await asyncio.gather(
                    *map(slack.emit_event, events), asyncio.sleep(MESSAGE_INTERVAL_SECONDS / 2)
                )
                await asyncio.sleep(MESSAGE_INTERVAL_SECONDS / 2)

        futures = [
            asyncio.run_coroutine_threadsafe(send_messages(index), slack.loop)
            for index in range(thread_count)
        ]
        rota.wait_until(lambda: all(future.done() for future in futures))
        for future in futures:
            future.result()
        rota.wait_until(
            lambda: (
                len(slack.list_posts())
                > thread_count * (DURATION_SECONDS // MESSAGE_INTERVAL_SECONDS)
            )
        )
        if failed_posts := [post for post in slack.list_posts() if "word0" not in post["markdown"]]:
            sys.exit(f"A turn failed: {failed_posts[0]['markdown']}")

        ack_latencies = slack.ack_latencies
        yield (
            f"event to acknowledgement, p50 of {len(ack_latencies)}, {thread_count} threads",
            format_milliseconds(median(ack_latencies)),
        )
        yield "p99", format_milliseconds(quantiles(ack_latencies, n=100, method="inclusive")[-1])
        yield "model calls at once, at most", str(rota.model.peak_in_flight)
        yield "peak memory", f"{rota.peak_mib:.0f} MiB"
