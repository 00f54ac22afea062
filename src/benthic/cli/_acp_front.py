"""A turn as an ACP editor sees it."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import acp
from acp import schema

from benthic.cli import _describe
from benthic.cli._common import Interrupted
from benthic.cli._events import Call, Event, Notice, Todos, Words
from benthic.cli._session import Action, Decision, Session
from benthic.text.paths import PathError

_KINDS: dict[str, Any] = {
    "read_file": "read",
    "ls": "read",
    "glob": "search",
    "grep": "search",
    "write_file": "edit",
    "edit_file": "edit",
    "delete": "delete",
    "execute": "execute",
    "task": "think",
}
_SHOWN_CHARACTERS = 20_000


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


@dataclass
class EditorFront:
    client: acp.Client
    session: Session
    # The model's ids may repeat, and the protocol's must not.
    _ids: dict[tuple[str | None, str], str] = field(default_factory=dict)
    _unasked: dict[str, Call] = field(default_factory=dict)

    async def show(self, event: Event) -> None:
        update: Any
        match event:
            case Words(text):
                update = schema.AgentMessageChunk(content=text_block(text))
            case Notice(text):
                update = schema.AgentThoughtChunk(content=text_block(f"{text}\n"))
            case Todos(items):
                entries: list[Any] = [{"priority": "medium", **item} for item in items]
                update = schema.AgentPlanUpdate(entries=entries)
            case Call(name=name) if name not in _describe.PLANNING:
                update = self._call(event)
            case _:
                return
        await self.client.session_update(self.session.thread_id, update)

    def _call(self, call: Call) -> schema.ToolCallStart | schema.ToolCallProgress:
        key = (call.agent, call.id)
        if call.result is not None:
            id_ = self._ids.pop(key)
            self._unasked.pop(id_, None)
            failed = _describe.failed(call)
            change = None if failed else self._change(call)
            return schema.ToolCallProgress(
                tool_call_id=id_,
                status="failed" if failed else "completed",
                content=change or _content(call.result.text[:_SHOWN_CHARACTERS]),
            )
        kind = schema.ToolCallProgress if key in self._ids else schema.ToolCallStart
        id_ = self._ids.setdefault(key, secrets.token_hex(8))
        self._unasked[id_] = call
        place = self._place(call)
        return kind(
            tool_call_id=id_,
            title=f"{call.name} {_describe.subject(call.name, call.args)}",
            kind=_KINDS.get(call.name, "other"),
            status="pending",
            raw_input=dict(call.args),
            locations=[schema.ToolCallLocation(path=place)] if place else None,
        )

    async def ask(self, action: Action) -> Decision:
        name, args = action["name"], action["args"]
        same = [id_ for id_, call in self._unasked.items() if (call.name, call.args) == (name, args)]
        id_ = same[0] if same else secrets.token_hex(8)
        self._unasked.pop(id_, None)
        options = [schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")]
        if rule := self.session.policy.rule_for(name, args):
            options.append(
                schema.PermissionOption(option_id="always", name=f"Always allow {rule}", kind="allow_always")
            )
        options.append(schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"))
        who = f"{action['agent']}: " if action.get("agent") else ""
        details = ("diff", action["diff"]) if action.get("diff") else ("sh", args.get("command"))
        call = schema.ToolCallUpdate(
            tool_call_id=id_,
            title=f"{who}{name} {_describe.subject(name, args)}",
            kind=_KINDS.get(name, "other"),
            raw_input=args,
            content=_content(_describe.fenced(str(details[1]), details[0])) if details[1] else None,
        )
        outcome = (await self.client.request_permission(self.session.thread_id, call, options)).outcome
        if not isinstance(outcome, schema.AllowedOutcome):
            raise Interrupted
        if outcome.option_id == "always":
            self.session.policy.always(name, args)
        return {"type": "approve" if outcome.option_id in ("allow", "always") else "reject"}

    def _place(self, call: Call) -> str | None:
        path = call.args.get("file_path")
        try:
            return self.session.project.paths.real(path) if isinstance(path, str) else None
        except PathError:
            return None

    def _change(self, call: Call) -> list[Any] | None:
        new = call.args.get("new_string", call.args.get("content"))
        if _KINDS.get(call.name) != "edit" or not (place := self._place(call)):
            return None
        return [
            schema.FileEditToolCallContent(
                path=place, old_text=call.args.get("old_string"), new_text=str(new)
            )
        ]


def _content(text: str) -> list[Any]:
    return [schema.ContentToolCallContent(content=text_block(text))]
