"""Fixtures for research: a loopback site, and a scripted model for each role."""

import inspect
import json
import os

import pytest
from aiohttp import web

from tests.fakes.model import build_call_reply, build_text_reply

FACTS = {
    "cranes": "The harbour installed six electric cranes in March 2026.",
    "ferries": "Ferry crossings rose by 12 percent over the last year.",
    "dredging": "Dredging of the north channel will finish in October.",
    "fees": "Berthing fees stay at 40 euros a metre until 2028.",
}
QUESTION = "What is changing at the harbour?"


class ScriptedRoles:
    """A model script with one replaceable `(request, payload)` handler per research role."""

    def __init__(self, model, site):
        self.model, self.site = model, site
        self.topics = list(FACTS)
        # One handler per Role.name.
        self.plan = self.reply_as_planner
        self.find = self.reply_as_researcher
        self.judge = self.reply_as_judge
        self.write = self.reply_as_writer
        model.respond = self.select_reply

    async def select_reply(self, request):
        """Return the reply of the handler for the role that sent `request`."""
        payload = json.loads(request.get_text("user")[0])
        turn = getattr(self, get_role(request))(request, payload)
        return await turn if inspect.isawaitable(turn) else turn

    def list_requests(self, role):
        """Return the model requests that `role` sent."""
        return [request for request in self.model.requests if get_role(request) == role]

    def get_page_url(self, topic):
        return f"{self.site.url}/{topic}"

    def reply_as_planner(self, request, payload):
        return build_call_reply("plan", questions=[f"What about {topic}?" for topic in self.topics])

    def reply_as_researcher(self, request, payload):
        """Return the researcher's reply for the step of `request` and the topic in `payload`.

        The steps are: search, fetch the first result, record one valid claim, and finish.
        """
        topic = get_topic(payload)
        if request.step == 0:
            return build_call_reply("searchWeb", query=topic)
        if request.step == 1:
            return build_call_reply(
                "fetchUrl", url=json.loads(request.results[0])["results"][0]["url"]
            )
        if request.step == 2:
            return build_claim_reply(
                f"There is news of {topic}.", FACTS[topic], self.get_page_url(topic)
            )
        return build_text_reply("Done")

    def reply_as_judge(self, request, payload):
        return build_call_reply("judge", supported=[case["number"] for case in payload["claims"]])

    def reply_as_writer(self, request, payload):
        sentences = (
            f"Finding {finding['source']} matters [{finding['source']}]."
            for finding in payload["findings"]
        )
        return build_text_reply(" ".join(sentences))


def get_role(request):
    """Return the name of the role that sent `request`, inferred from its tools."""
    roles = {"plan": "plan", "claim": "find", "judge": "judge"}
    return next((roles[tool] for tool in request.tools if tool in roles), "write")


def get_topic(payload):
    return payload["your question"].removeprefix("What about ").removesuffix("?")


def build_claim_reply(statement, quotation, url):
    return build_call_reply("claim", statement=statement, quotation=quotation, url=url)


@pytest.fixture
def team(model, site):
    """Return a `ScriptedRoles`, and configure the loopback `site` as the search backend.

    Request this fixture before `engine`, which reads the settings. Otherwise searches use the real
    search engines.
    """

    def handle_search(request):
        return web.json_response({"results": [{"url": f"{site.url}/{request.query['q']}"}]})

    site.pages |= {f"/{topic}": f"Harbour news. {fact} More soon." for topic, fact in FACTS.items()}
    site.pages["/search"] = handle_search
    os.environ["ROTA_SEARXNG_URL"] = site.url
    return ScriptedRoles(model, site)


@pytest.fixture
def run_research(rota, team):
    """Return a function that runs `rota research` with access to the loopback site."""
    return lambda *arguments, **options: rota(
        "research", QUESTION, "--hosts", "127.0.0.1", *arguments, **options
    )
