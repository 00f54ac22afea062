"""`benthic acp`: the agent for editors, over the Agent Client Protocol on stdin and stdout."""

import asyncio
import base64
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlparse
from urllib.request import url2pathname

import acp
from acp import RequestError, schema
from langchain_core.messages import AIMessage

from benthic import __version__
from benthic._core.traits import paths_in
from benthic.cli.chat import describe
from benthic.cli.chat.terminal import interruptible
from benthic.cli.common import Failure, Interrupted
from benthic.cli.session import mcp, threads
from benthic.cli.session.approvals.policy import PROPOSE_PLAN
from benthic.cli.session.attachments import Attachment, Unattachable, from_media, from_path, has_media_name
from benthic.cli.session.custom_commands import load_commands
from benthic.cli.session.events import Call, Event, NotAttached, Notice, Reasoning, Todos, Words, is_typed
from benthic.cli.session.opening import open_session
from benthic.cli.session.session import Action, Decision, Outcome, Session
from benthic.cli.settings import MODES
from benthic.text.paths import PathError

_INTERNAL_ERROR, _INVALID_PARAMS = -32603, -32602
_STOP_REASONS: dict[str | None, Any] = {
    None: "end_turn",
    "hook": "end_turn",
    "max_tokens": "max_tokens",
    "output_limit": "max_tokens",
    "refusal": "refusal",
    "content_filter": "refusal",
}


async def serve(flags: Mapping[str, Any]) -> None:
    async with AsyncExitStack() as stack:
        server = _Server(flags, stack)
        try:
            await interruptible(acp.run_agent(cast(acp.Agent, server)))
        finally:
            for turn in server.turns.values():
                turn.cancel()
            await asyncio.gather(*server.turns.values(), return_exceptions=True)


class _Server:
    """An ACP session is a thread, so the command line can list, undo and continue it too."""

    def __init__(self, flags: Mapping[str, Any], stack: AsyncExitStack) -> None:
        self.flags, self.stack = flags, stack
        self.sessions: dict[str, Session] = {}
        self.turns: dict[str, asyncio.Task[Outcome]] = {}
        self.offers: dict[str, asyncio.Task[None]] = {}

    def on_connect(self, client: acp.Client) -> None:
        self.client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="benthic", title="Benthic", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True, image=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session = await self._open(cwd, None, mcp_servers or ())
        self._offer_commands(session)
        return schema.NewSessionResponse(session_id=session.thread_id, modes=_modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = self.sessions.get(session_id) or await self._open(cwd, session_id, mcp_servers or ())
        for message in await session.messages():
            if (is_typed(message) or isinstance(message, AIMessage)) and message.text:
                chunk = _agent_chunk if isinstance(message, AIMessage) else _user_chunk
                await self.client.session_update(session_id, chunk(message.text))
        self._offer_commands(session)
        return schema.LoadSessionResponse(modes=_modes(session))

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        if mode_id not in MODES:
            raise RequestError(_INVALID_PARAMS, f"There is no mode {mode_id!r}. Use: {', '.join(MODES)}.")
        try:
            await asyncio.to_thread(self._session(session_id).policy.enter, mode_id)
        except Failure as error:
            raise RequestError(_INTERNAL_ERROR, str(error)) from None
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        if session_id in self.turns:
            raise RequestError(_INVALID_PARAMS, "This session is still working on a prompt.")
        try:
            text, session.attachments = _read_prompt(prompt, session)
        except Failure as error:
            raise RequestError(_INVALID_PARAMS, str(error)) from None
        frontend = EditorFrontend(self.client, session)
        turn = self.turns[session_id] = asyncio.create_task(session.turn(text, frontend))
        await asyncio.wait([turn])
        del self.turns[session_id]
        with suppress(asyncio.CancelledError, Interrupted):
            try:
                reason = turn.result().stop_reason
            except Failure as error:
                raise RequestError(_INTERNAL_ERROR, str(error)) from None
            return schema.PromptResponse(stop_reason=_STOP_REASONS.get(reason, "max_turn_requests"))
        return schema.PromptResponse(stop_reason="cancelled")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self.turns:
            self.turns[session_id].cancel()

    def _offer_commands(self, session: Session) -> None:
        """List the custom commands. A task does it, since an editor must first learn the session's id."""

        async def offer() -> None:
            commands = []
            for name, command in (await asyncio.to_thread(load_commands, session.customizations)).items():
                hint: Any = {"hint": command.argument_hint} if command.argument_hint else None
                commands.append(
                    schema.AvailableCommand(name=name, description=command.description, input=hint)
                )
            update = schema.AvailableCommandsUpdate(
                session_update="available_commands_update", available_commands=commands
            )
            await self.client.session_update(session.thread_id, update)

        self.offers[session.thread_id] = asyncio.create_task(offer())

    def _session(self, session_id: str) -> Session:
        if session_id not in self.sessions:
            raise RequestError(_INVALID_PARAMS, f"There is no open session {session_id!r}.")
        return self.sessions[session_id]

    async def _open(self, cwd: str, thread_id: str | None, servers: Sequence[Any]) -> Session:
        if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
            raise RequestError(_INVALID_PARAMS, f"cwd must be the absolute path of a folder, not {cwd!r}.")
        wanted = {
            each.name: _mcp_server(each) for each in servers if not isinstance(each, schema.AcpMcpServer)
        }
        try:
            if thread_id:
                threads.get(thread_id)
            opening = open_session(Path(cwd).resolve(), self.flags, thread_id, servers=wanted)
            session = await self.stack.enter_async_context(opening)
        except Failure as error:
            raise RequestError(_INTERNAL_ERROR, str(error)) from None
        session.policy.approves_plans = True
        self.sessions[session.thread_id] = session
        return session


def _modes(session: Session) -> schema.SessionModeState:
    modes = [schema.SessionMode(id=mode, name=mode, description=does) for mode, does in MODES.items()]
    return schema.SessionModeState(current_mode_id=session.policy.mode, available_modes=modes)


def _mcp_server(server: Any) -> mcp.Server:
    if isinstance(server, schema.McpServerStdio):
        return mcp.Server(command=server.command, args=server.args, env={e.name: e.value for e in server.env})
    return mcp.Server(type=server.type, url=server.url, headers={h.name: h.value for h in server.headers})


def _read_prompt(blocks: Sequence[Any], session: Session) -> tuple[str, list[Attachment]]:
    """A prompt's words, and its files by the agent's paths."""
    words, files = [], []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        elif isinstance(block, schema.ResourceContentBlock):
            words.append(session.project.path_of(block.uri))
            if block.uri.startswith("file:") and has_media_name(block.uri):
                files.append(from_path(words[-1], Path(url2pathname(urlparse(block.uri).path))))
        elif isinstance(block, schema.ImageContentBlock):
            words.append(f"[image {len(files) + 1}]")
            files.append(_decoded(words[-1], block.data))
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            words.append(session.project.path_of(block.resource.uri))
            if isinstance(block.resource, schema.TextResourceContents):
                files.append(Attachment(words[-1], "text", "from the editor", block.resource.text))
            else:
                files.append(_decoded(words[-1], block.resource.blob))
        else:
            raise Failure(f"A prompt can hold text, images and files, not {block.type!r}.")
    if not "".join(words).strip():
        raise Failure("The prompt is empty.")
    return " ".join(words), files


def _decoded(name: str, encoded: str) -> Attachment:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise Unattachable(name, "its data is not base64") from None
    return from_media(name, data)


_KINDS: dict[str, Any] = {
    "read_file": "read",
    "ls": "read",
    "glob": "search",
    "grep": "search",
    "write_file": "edit",
    "edit_file": "edit",
    "apply_patch": "edit",
    "delete": "delete",
    "execute": "execute",
    "task": "think",
    "write_job": "execute",
    "fetch_url": "fetch",
    PROPOSE_PLAN: "switch_mode",
}
_SHOWN_CHARACTERS = 20_000


# The tags, such as `type` and `session_update`, have no default before version 1 of the SDK.
def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _agent_chunk(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=text_block(text))


def _thought_chunk(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(text))


def _user_chunk(text: str) -> schema.UserMessageChunk:
    return schema.UserMessageChunk(session_update="user_message_chunk", content=text_block(text))


@dataclass
class EditorFrontend:
    """Shows a turn in an ACP editor, and asks for approvals there."""

    client: acp.Client
    session: Session
    # The model's ids may repeat, and the protocol's must not.
    _ids: dict[tuple[str | None, str], str] = field(default_factory=dict)
    _unasked: dict[str, Call] = field(default_factory=dict)

    async def show(self, event: Event) -> None:
        update: Any
        match event:
            case Words(text):
                update = _agent_chunk(text)
            case NotAttached(text):  # editors fold thoughts away
                update = _agent_chunk(f"{text}\n\n")
            case Reasoning(text):
                update = _thought_chunk(text)
            case Notice(text):
                update = _thought_chunk(f"{text}\n")
            case Todos(items):
                entries: list[Any] = [{"priority": "medium", **item} for item in items]
                update = schema.AgentPlanUpdate(session_update="plan", entries=entries)
            case Call(name=name) if name not in describe.PLANNING:
                update = self._call(event)
            case _:
                return
        await self.client.session_update(self.session.thread_id, update)
        if isinstance(event, Call) and event.name == PROPOSE_PLAN and event.result is not None:
            mode = schema.CurrentModeUpdate(
                session_update="current_mode_update", current_mode_id=self.session.policy.mode
            )
            await self.client.session_update(self.session.thread_id, mode)

    def _call(self, call: Call) -> schema.ToolCallStart | schema.ToolCallProgress:
        key = (call.agent, call.id)
        if call.result is not None:
            call_id = self._ids.pop(key)
            self._unasked.pop(call_id, None)
            failed = describe.failed(call)
            change = None if failed else self._file_change(call)
            return schema.ToolCallProgress(
                session_update="tool_call_update",
                tool_call_id=call_id,
                status="failed" if failed else "completed",
                content=change or _content(call.result.text[:_SHOWN_CHARACTERS]),
            )
        is_new = key not in self._ids
        call_id = self._ids.setdefault(key, secrets.token_hex(8))
        self._unasked[call_id] = call
        fields: dict[str, Any] = {
            "tool_call_id": call_id,
            "title": f"{call.name} {describe.subject(call.name, call.args)}",
            "kind": _KINDS.get(call.name, "other"),
            "status": "pending",
            "raw_input": dict(call.args),
            "locations": [schema.ToolCallLocation(path=path) for path in self._real_paths(call)] or None,
        }
        if is_new:
            return schema.ToolCallStart(session_update="tool_call", **fields)
        return schema.ToolCallProgress(session_update="tool_call_update", **fields)

    async def ask(self, action: Action) -> Decision:
        name, args = action["name"], action["args"]
        same = [call_id for call_id, call in self._unasked.items() if (call.name, call.args) == (name, args)]
        call_id = same[0] if same else secrets.token_hex(8)
        self._unasked.pop(call_id, None)
        options = [schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")]
        rule = self.session.policy.rule_for(name, args)
        if rule:
            options.append(
                schema.PermissionOption(option_id="always", name=f"Always allow {rule}", kind="allow_always")
            )
        options.append(schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"))
        who = f"{action['agent']}: " if action.get("agent") else ""
        preview = None
        if action.get("diff"):
            preview = _content(describe.fenced(str(action["diff"]), "diff"))
        elif name == "apply_patch":
            preview = _content(describe.fenced(str(args.get("input")), "diff"))
        elif name == PROPOSE_PLAN:
            preview = _content(str(args.get("plan")))
        elif args.get("command"):
            preview = _content(describe.fenced(str(args["command"]), "sh"))
        caution = describe.caution(name, args)
        if caution:
            preview = [*_content(caution), *(preview or ())]
        call = schema.ToolCallUpdate(
            tool_call_id=call_id,
            title=f"{who}{name} {describe.subject(name, args)}",
            kind=_KINDS.get(name, "other"),
            raw_input=args,
            content=preview,
        )
        outcome = (await self.client.request_permission(self.session.thread_id, call, options)).outcome
        if not isinstance(outcome, schema.AllowedOutcome):
            raise Interrupted
        if outcome.option_id == "always":
            self.session.policy.always(name, args)
        return {"type": "approve" if outcome.option_id in ("allow", "always") else "reject"}

    def _real_paths(self, call: Call) -> list[str]:
        paths = [call.args.get("file_path")]
        if call.name == "apply_patch":
            paths = [*paths_in(self.session.policy.traits(call.name), call.args)]
        try:
            return [self.session.project.paths.real(path) for path in paths if isinstance(path, str)]
        except PathError:
            return []

    def _file_change(self, call: Call) -> list[Any] | None:
        new = call.args.get("new_string", call.args.get("content"))
        real_paths = self._real_paths(call)
        if call.name not in ("write_file", "edit_file") or not real_paths:
            return None
        return [
            schema.FileEditToolCallContent(
                type="diff", path=real_paths[0], old_text=call.args.get("old_string"), new_text=str(new)
            )
        ]


def _content(text: str) -> list[Any]:
    return [schema.ContentToolCallContent(type="content", content=text_block(text))]
