"""The background review: a model reads finished turns, and has only the memory and skill tools."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from benthic.memory import _prompts
from benthic.memory._review import small
from benthic.memory._review.consolidate import consolidate
from benthic.memory._review.guard import Guard
from benthic.memory._review.transcript import ROOM, dated_records, transcript, turn_before
from benthic.memory._storage.jobs import Job
from benthic.memory._storage.records import Change, Refused
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import Writer
from benthic.memory._tools.edits import Call, MemoryCall, SkillCall, outcome, write

MAX_STEPS = 16

_CALLS: dict[str, type[Call]] = {"memory": MemoryCall, "skill_manage": SkillCall}


class Review:
    """The review of one job, which must hold a message. `announce` is called with each change."""

    def __init__(
        self, job: Job, writer: Writer, model: BaseChatModel, announce: Callable[[Change], None]
    ) -> None:
        self._job, self._model, self._announce = job, model, announce
        self._records = dated_records(job, writer.index)
        self._earlier = turn_before(job, self._records[0], writer.index)
        self._own_skills = sorted({name for record in job.records for name in record.get("own_skills", ())})
        self._writer = replace(writer, guard=Guard(job, [*self._earlier, *self._records]))

    def run_with_tools(self, tools: Sequence[BaseTool]) -> None:
        """Let the model call the tools until it stops."""
        window = (self._model.profile or {}).get("max_input_tokens") or ROOM
        messages: list[BaseMessage] = [
            SystemMessage("\n\n".join([_prompts.REVIEW, *self._memory_sections()])),
            # At about three characters a token, the transcript takes up to a third of a small window.
            HumanMessage(transcript(self._earlier, self._records, min(ROOM, window))),
        ]
        model = self._model.bind_tools(tools)
        for _ in range(MAX_STEPS):
            reply = model.invoke(list(messages), {"run_name": "learning_review"})
            results = [self._answer(call) for call in reply.tool_calls]
            for broken in reply.invalid_tool_calls:
                results.append(
                    ToolMessage("The arguments aren't JSON.", tool_call_id=broken["id"], status="error")
                )
            if not results:
                return
            messages += [reply, *results]
            with reading(self._writer.database, self._writer.user) as rows:
                self._job.check_lease(rows.tx)

    def run_by_sentence(self) -> None:
        """Ask a small model about each of the user's sentences."""
        for text in small.worth_asking(self._records):
            with reading(self._writer.database, self._writer.user) as rows:
                self._job.check_lease(rows.tx)
                saved = small.saved_entries(rows, self._job.project)
            call = small.ask(self._model, text, saved)
            if call is not None:
                with suppress(Refused):  # a secret, a duplicate, or something that the user removed
                    self._run(call)

    def _memory_sections(self) -> list[str]:
        writer = self._writer
        with reading(writer.database, writer.user) as rows:
            heading = "You may patch these, except the pinned."
            sections = _prompts.snapshot(rows, writer.limits, writer.project, heading, detailed=True)
            waiting = rows.changes(
                "status = 'pending' AND project IN ('', ?)", writer.project or "", limit=20
            )
        if waiting:
            sections.append("Proposed already:" + "".join(f"\n- {change.summary}" for change in waiting))
        if self._own_skills:
            names = ", ".join(self._own_skills)
            sections.append(f"The user's own skills, which you can't change and shouldn't repeat: {names}.")
        return sections

    def _answer(self, call: ToolCall) -> ToolMessage:
        try:
            if call["name"] not in _CALLS:
                raise Refused(f"A review has only these tools: {', '.join(_CALLS)}.")
            answer = self._run(_CALLS[call["name"]].model_validate(call["args"]))
        except (Refused, ValidationError) as error:
            return ToolMessage(str(error), tool_call_id=call["id"], status="error")
        return ToolMessage(answer, tool_call_id=call["id"])

    def _run(self, call: Call) -> str:
        answer = call.read(self._writer)
        if answer is not None:
            return answer
        if isinstance(call, MemoryCall) and self._job.project:
            call = call.rescoped([record["text"] for record in self._records if record["role"] == "user"])
        change = write(self._writer, call, self._own_skills)
        if change:
            self._announce(change)
        if change and change.archived:
            merged = consolidate(
                replace(self._writer, source="consolidation", guard=self._check_lease), self._model, change
            )
            if merged:
                self._announce(merged)
        return outcome(self._writer, change)

    def _check_lease(self, rows: Rows, change: Change) -> Change:
        self._job.check_lease(rows.tx)
        return change
