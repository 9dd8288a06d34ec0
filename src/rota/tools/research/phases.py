"""The research phases. Their only state is the subagents' transcripts, so a rerun resumes."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from hashlib import blake2b

from pydantic_ai.exceptions import ModelQuotaExceededError

from rota.agent.loop import AgentResult
from rota.agent.prompts import render_prompt
from rota.agent.tool import Json
from rota.common.errors import BudgetExceededError, ExecutionError
from rota.common.text import format_count, format_preview, strip_controls
from rota.domain import tool_allowlists
from rota.domain.transcript_entries import Entry, LogEntry, ToolResult, UserMessage
from rota.tools.agent_executor import execute_agent
from rota.tools.research import evidence, report
from rota.tools.research.evidence import Claim
from rota.tools.research.report import Report
from rota.tools.research.roles import JUDGE, PLANNER, RESEARCHER, WRITER, Role
from rota.tools.subagents import load_subagent_transcript
from rota.tools.tool_context import ToolContext

MAX_STEPS = 15  # per subagent
USABLE_TIME_SHARE = 0.95  # the rest of a timeout is for storing the report


async def run_research(
    context: ToolContext,
    name: str,
    question: str,
    on_progress: Callable[[str], None],
    *,
    max_steps: int = MAX_STEPS,
    timeout: timedelta | None = None,
) -> Report:
    """Research `question` and return a report with citations.

    Existing transcripts under `name` are resumed. `on_progress` receives progress messages.
    `max_steps` limits each subagent, and `timeout` limits the whole workflow. Raise ExecutionError
    only if there are no claims because of errors other than an exhausted budget, quota or timeout.
    """

    def report_progress(text: str) -> None:
        on_progress(strip_controls(format_preview(context.sandbox.mask_text(text), 300)))

    return await _ResearchWorkflow(
        context, name, question, report_progress, max_steps, timeout
    ).run_phases()


@dataclass(frozen=True)
class _SubagentResult:
    entries: Sequence[Entry]
    result: AgentResult | None  # None if the subagent did not finish


@dataclass
class _ResearchWorkflow:
    """The state of one execution of the workflow."""

    context: ToolContext
    name: str
    question: str
    report_progress: Callable[[str], None]
    max_steps: int
    timeout: timedelta | None
    start_time: float = field(default_factory=lambda: asyncio.get_running_loop().time())
    gaps: dict[str, list[str]] = field(default_factory=dict)  # incomplete steps, by cause
    errors: list[ExecutionError] = field(default_factory=list)
    # (share, cause): a role whose reserved share is at least `share` cannot start a subagent.
    cutoff: tuple[float, str] | None = None

    async def run_phases(self) -> Report:
        """Plan, research each question concurrently, write the summary, and return the report."""
        self.report_progress("Planning")
        plan = await self._run_subagent(PLANNER, "The plan", {"request": self.question})
        questions = plan.result.metadata["questions"] if plan.result else [self.question]

        research_tasks = [
            asyncio.create_task(self._research_question(number, question))
            for number, question in enumerate(questions, 1)
        ]
        try:
            claims = [
                claim
                for question_claims in await asyncio.gather(*research_tasks)
                for claim in question_claims
            ]
        finally:
            for task in research_tasks:
                task.cancel()
            await asyncio.gather(*research_tasks, return_exceptions=True)
        if self.errors and not claims and not self.cutoff:
            raise self.errors[-1]

        summary = await self._write_summary(
            [claim for claim in claims if not claim.rejection_reason]
        )
        final_report = report.assemble_report(self.question, summary, claims, self.gaps)
        return replace(final_report, markdown=self.context.sandbox.mask_text(final_report.markdown))

    async def _research_question(self, number: int, question: str) -> list[Claim]:
        """Run a researcher on `question`, and return its claims, each verified or rejected.

        `number` identifies the question in progress messages.
        """
        self.report_progress(f"Researching question {number}: {question}")
        request = {"larger request": self.question, "your question": question}
        research = await self._run_subagent(RESEARCHER, f"Research: {question}", request)
        claims = evidence.list_checked_claims(research.entries)
        if quoted_claims := [claim for claim in claims if not claim.rejection_reason]:
            self.report_progress(
                f"Verifying {format_count(len(quoted_claims), 'claim')} for question {number}"
            )
            claims = await self._verify_claims(question, quoted_claims) + [
                claim for claim in claims if claim.rejection_reason
            ]
        verified_count = sum(not claim.rejection_reason for claim in claims)
        self.report_progress(
            f"Question {number}: {verified_count} of {format_count(len(claims), 'claim')} verified"
        )
        return claims

    async def _verify_claims(self, question: str, claims: Sequence[Claim]) -> list[Claim]:
        """Run the judge on the `claims` for `question`, and return the claims.

        Each claim that the judge does not confirm has its `rejection_reason` set.
        """
        cases = [
            {"number": number, "claim": claim.statement, "quotation": claim.quotation}
            | {"page": claim.title, "url": claim.url, "context": claim.context}
            for number, claim in enumerate(claims, 1)
        ]
        request = {"question": question, "claims": cases}
        result = (await self._run_subagent(JUDGE, f"Verification: {question}", request)).result
        supported = result.metadata["supported"] if result else ()
        rejection_reason = (
            "its quotation does not support it" if result else "it could not be checked"
        )
        return [
            claim if number in supported else replace(claim, rejection_reason=rejection_reason)
            for number, claim in enumerate(claims, 1)
        ]

    async def _write_summary(self, verified: Sequence[Claim]) -> str:
        """Run the writer on the `verified` claims, and return its summary, or "" on failure."""
        if not verified:
            return ""
        self.report_progress("Writing the report")
        source_numbers = report.number_sources(verified)
        findings = [
            {
                "finding": claim.statement,
                "evidence": claim.quotation,
                "source": source_numbers[claim.url],
            }
            for claim in verified
        ]
        request = {"request": self.question, "findings": findings}
        result = (await self._run_subagent(WRITER, "The summary", request)).result
        return result.text if result else ""

    async def _run_subagent(self, role: Role, step_label: str, request: Json) -> _SubagentResult:
        """Run a subagent in `role` on `request`, and return its entries and result.

        A failure is recorded in `gaps` under `step_label`, and the entries that precede the failure
        are still returned.
        """
        parent, text = self.context, json.dumps(request, ensure_ascii=False, indent=1)
        # The name includes a hash of the request, so a resume cannot reuse a stale result.
        name = f"{self.name}/{role.name}-{blake2b(text.encode(), digest_size=8).hexdigest()}"
        transcript = await load_subagent_transcript(
            parent, name, [UserMessage(text=text)], self._report_entry
        )
        context = replace(
            parent,
            transcript=transcript,
            budget=parent.budget.withhold_share(role.reserved_share),
            tools={tool.name: tool for tool in role.tools},
        )
        instructions = render_prompt(
            f"research_{role.name}", today=f"{parent.dependencies.db.clock.now():%F}"
        )
        nudge = render_prompt("research_nudge", tool=role.name) if role.ends_by_tool else None
        result = cause = None
        try:
            async with (
                asyncio.timeout_at(self._get_deadline(role)),
                parent.tasks.root.subagent_slots,
            ):
                is_new = len(transcript.entries) == 1
                if is_new and self.cutoff and role.reserved_share >= self.cutoff[0]:
                    cause = self.cutoff[1]
                else:
                    result = await execute_agent(
                        context, [instructions], max_steps=self.max_steps, reminder=nudge
                    )
                    _check_web_access(transcript.entries)
        except TimeoutError:
            cause = self._set_cutoff(role.reserved_share, "Time ran low (`timeout`).")
        except ExecutionError as error:
            cause = self._record_failure(role, error)
        if role is RESEARCHER and any(map(_is_wrap_up, transcript.entries)):
            cause = cause or "The budget or the steps ran low (`budget`, `max_steps`)."
        if cause:
            self.gaps.setdefault(cause, []).append(step_label)
            self.report_progress(f"Incomplete ({step_label}). {cause}")
        return _SubagentResult(transcript.entries, result)

    def _get_deadline(self, role: Role) -> float | None:
        """Return the event loop time at which `role` times out, or None if there is no timeout.

        `role.reserved_share` of the timeout is reserved for later phases.
        """
        share = USABLE_TIME_SHARE - role.reserved_share
        return self.start_time + self.timeout.total_seconds() * share if self.timeout else None

    def _record_failure(self, role: Role, error: ExecutionError) -> str:
        """Record the `error` of a subagent in `role`, and return the cause for the report."""
        if isinstance(error, BudgetExceededError):
            return self._set_cutoff(role.reserved_share, f"The budget ran low. {error}")
        if isinstance(error.__cause__, ModelQuotaExceededError):
            return self._set_cutoff(0, str(error))
        self.errors.append(error)
        return str(error)

    def _set_cutoff(self, share: float, cause: str) -> str:
        """Block new subagents whose reserved share is at least `share`, and return `cause`."""
        self.cutoff = min(self.cutoff or (share, cause), (share, cause))
        return cause

    def _report_entry(self, entry: Entry) -> None:
        """Report `entry` as progress if it is a log entry, a fetched page or a web tool error."""
        if isinstance(entry, LogEntry):
            self.report_progress(entry.text)
        elif isinstance(entry, ToolResult) and "fetched" in entry.keep:
            self.report_progress(f"Read {entry.keep['fetched']['url']}")
        elif isinstance(entry, ToolResult) and entry.tool in tool_allowlists.WEB and not entry.ok:
            self.report_progress(f"{entry.tool} failed: {_get_error_message(entry)}")


def _check_web_access(entries: Sequence[Entry]) -> None:
    """Raise ExecutionError if `entries` contain web tool errors and no fetched page.

    Otherwise a search outage would be reported as a question without an answer.
    """
    web_results = [
        entry
        for entry in entries
        if isinstance(entry, ToolResult) and entry.tool in tool_allowlists.WEB
    ]
    errors = [_get_error_message(result) for result in web_results if not result.ok]
    if errors and not any("fetched" in result.keep for result in web_results):
        raise ExecutionError(f"No page could be read. {errors[-1]}")


def _get_error_message(result: ToolResult) -> str:
    with suppress(ValueError):  # a truncated result is not valid JSON
        return format_preview(json.loads(result.text)["error"], 300)
    return format_preview(result.text, 300)


def _is_wrap_up(entry: Entry) -> bool:
    return isinstance(entry, UserMessage) and entry.why == "wrap-up"
