"""The background review: a model reads finished turns, and has only the memory and skill tools."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from benthic.memory import _prompts
from benthic.memory._prompts import snapshot
from benthic.memory._review.consolidate import consolidate
from benthic.memory._review.transcript import distinct, transcript
from benthic.memory._storage.jobs import Job
from benthic.memory._storage.records import SKILLS, TARGETS, Change, Refused
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import Writer
from benthic.memory._tools.edits import Call, MemoryCall, SkillCall, outcome, write

MAX_STEPS = 16
MAX_ENTRIES = 8  # new entries in one review

_CALLS: dict[str, type[Call]] = {"memory": MemoryCall, "skill_manage": SkillCall}
_JUNK = re.compile(
    r"(?i)^\W*(?:none|n/a|null|ok|done)?\W*$|\bnothing (?:\w+ )?(?:to save|to remember|worth)\b"
    r"|^no (?:\w+ ){0,2}(?:preferences?|information|facts?|updates?) (?:\w+ )?(?:found|stated|given|to save)"
    r"|\b(?:this|the current) (?:conversation|session|chat)\b"
    r"|^(?:the )?user (?:greeted|thanked|said (?:hi|hello|thanks)|asked (?:about|what|how|why|whether))\b"
    r"|^the (?:assistant|agent) (?:replied|answered|said|explained|helped)\b"
    r"|无需保存|本次(?:对话|会话)"
)


def review(
    job: Job, writer: Writer, model: BaseChatModel, tools: list[BaseTool], announce: Callable[[Change], None]
) -> None:
    records = distinct(job.records)
    if not records:
        return
    own = sorted({name for record in job.records for name in record.get("own_skills", ())})
    writer = replace(writer, check=_Limits(job))
    with reading(writer.database, writer.user) as rows:
        known = snapshot(rows, writer.limits, "You may patch these, except the pinned.")
        if waiting := rows.changes("status = 'pending'", limit=20):
            known.append("Proposed already:" + "".join(f"\n- {change.summary}" for change in waiting))
    if own:
        known.append(f"The user's own skills, which you can't change and shouldn't repeat: {', '.join(own)}.")
    messages: list[BaseMessage] = [
        SystemMessage("\n\n".join([_prompts.REVIEW, *known])),
        HumanMessage(transcript(records)),
    ]

    def run(call: Call) -> str:
        if (answer := call.look(writer)) is not None:
            return answer
        if change := write(writer, call, own):
            announce(change)
            merger = replace(writer, source="consolidation", check=lambda rows, _: job.fence(rows.tx))
            if change.archived and (merged := consolidate(merger, model, change)):
                announce(merged)
        return outcome(writer, call, change)

    bound = model.bind_tools(tools)
    for _ in range(MAX_STEPS):
        reply = bound.invoke(list(messages), {"run_name": "learning_review"})
        results = [_answer(call, run) for call in reply.tool_calls]
        for broken in reply.invalid_tool_calls:
            results.append(
                ToolMessage("The arguments aren't JSON.", tool_call_id=broken["id"], status="error")
            )
        if not results:
            return
        messages += [reply, *results]
        with reading(writer.database, writer.user) as rows:
            job.fence(rows.tx)


def _answer(call: ToolCall, run: Callable[[Call], str]) -> ToolMessage:
    try:
        if call["name"] not in _CALLS:
            raise Refused(f"A review has only these tools: {', '.join(_CALLS)}.")
        return ToolMessage(run(_CALLS[call["name"]].model_validate(call["args"])), tool_call_id=call["id"])
    except (Refused, ValidationError) as error:
        return ToolMessage(str(error), tool_call_id=call["id"], status="error")


class _Limits:
    """What a review may not write, whatever its model thinks."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._added: set[str] = set()

    def __call__(self, rows: Rows, change: Change) -> None:
        self._job.fence(rows.tx)
        if change.undoes is not None:
            raise Refused("A review can't undo changes.")
        if change.subject not in TARGETS:
            if any(pinned and SKILLS + name == change.subject for name, _, _, pinned in rows.skills()):
                raise Refused(f"{change.subject} is pinned, so a review can't change it.")
            return
        if any(_JUNK.search(entry.text) for entry in change.after.values()):
            raise Refused("Not saved: that tells of one conversation. Save only what stays true.")
        if _declined(rows, change.subject, change.after.keys()):
            raise Refused("Not saved: the user has turned down this entry before.")
        if len(self._added | change.after.keys()) > MAX_ENTRIES:
            raise Refused(f"Not saved: a review adds at most {MAX_ENTRIES} entries.")
        self._added |= change.after.keys()


def _declined(rows: Rows, subject: str, keys: Collection[str]) -> bool:
    where = "subject = ? AND status IN ('rejected', 'undone') AND undoes IS NULL"
    return any(key in change.after for change in rows.changes(where, subject, limit=200) for key in keys)
