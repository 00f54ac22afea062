"""Lets a model of a few billion parameters do real work.

Such a model can't choose among a dozen tools from their schemas. So it is shown the project's files with
the request (`_project`, `_prompt`), and picks one simple action at a time from those that make sense at
that point (`_intent`, `_actions`). Each action becomes calls of the agent's usual tools (`_calls`,
`_edits`). The thread holds only those calls, so approvals, permissions and the journal work as ever.
"""

import copy
import logging
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain.agents.middleware.types import ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.constants import TAG_NOSTREAM

from benthic._backend_core.rules import FilesystemPermission
from benthic._core.io import IO
from benthic._core.media import api_of
from benthic._core.messages import ending_of
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request, Response
from benthic._core.setup import AgentSetup
from benthic._files.files import Files
from benthic._files.permissions import Access

from . import _prompt, _rewrite
from ._actions import Choices, open_choices, parse
from ._calls import NotRead, Translator, tool_call
from ._edits import NoMatch, Unusable, lines_like
from ._intent import Intent, words_of
from ._project import Project, listed
from ._turn import METADATA_KEY, Action, Turn

logger = logging.getLogger(__name__)

_ATTEMPTS = 4  # model calls for one step; the last may only finish
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".js": "node"}
_CANT_START = (126, 127)  # the shell's statuses for "not executable" and "not found"
_GAVE_UP = "I couldn't work out how to do that."
# Built-in tools that no action stands for, or that only distract a small model.
_BUILT_IN = {
    *("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute"),
    *("write_todos", "read_todos", "memory", "skill_manage", "session_search"),
}


@dataclass
class _Situation:
    """What one step is decided from."""

    request: Request
    project: Project
    intent: Intent
    turn: Turn
    files: Sequence[str]

    @property
    def translator(self) -> Translator:
        return Translator(self.project, self.intent, self.turn)


class SmallModelMiddleware(Middleware):
    """Stands between the agent and a small model. It must come after whatever adds prompts or tools."""

    def __init__(self) -> None:
        self._workspace = Files()
        self._permissions: list[FilesystemPermission] = []
        self._takes_schemas = True

    def bind(self, setup: AgentSetup) -> Self:
        """A copy that looks at what the agent's file tools reach, under their permissions."""
        joined = copy.copy(self)
        joined._workspace, joined._permissions = setup.files, list(setup.permissions)
        return joined

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        turn = Turn(request.state.get("messages") or request.messages)
        now = _Situation(request, await self._project(io), Intent(turn.request), turn, [])
        record: dict[str, Any] = {}
        known = [step.record["files"] for step in turn.steps if "files" in step.record]
        if known:
            now.files, calls = known[0], _check_again(turn) or _with_interpreter(turn)
        else:
            now.files, calls = await _look_around(now)
            record["files"] = now.files
        if calls and {call["name"] for call in calls} <= _tool_names(request):
            metadata = {METADATA_KEY: {**record, "automatic": True}}
            return AIMessage("", tool_calls=calls, response_metadata=metadata)
        return await self._decide(now, handler, record)

    async def _project(self, io: IO) -> Project:
        workspace = self._workspace
        root = await workspace.resolve(io, ".")
        return Project(io, workspace, Access(workspace, self._permissions), root)

    async def _decide(self, now: _Situation, handler: ModelHandler, record: dict[str, Any]) -> Response:
        """Ask until the model gives an action that can run. The refused ones stay out of the thread."""
        tools = _tool_names(now.request)
        own_tools = _own_tools(now.request)
        choices = open_choices(now.intent, now.turn, tools, own_tools, now.files, _unread(now))
        prompts = [_prompt.instructions(tools, own_tools)]
        if now.request.system_message is not None:
            prompts.append(now.request.system_message.text)
        request = now.request.override(
            system_message=SystemMessage("\n\n".join(prompts)), tools=[], tool_choice=None
        )
        messages = _prompt.conversation(request.messages, now.files, now.project)
        to_rewrite = _rewrite.file_under_test(now.intent, now.turn) if "edit_file" in tools else None

        for attempt in range(1, _ATTEMPTS + 1):
            if attempt == _ATTEMPTS:
                choices.only("finish")
            elif to_rewrite and (rewritten := await self._rewrite(to_rewrite, now, handler, record)):
                return rewritten
            reply = await self._ask(request.override(messages=messages), choices, handler)
            if reply.tool_calls or not reply.text.strip():  # the loop knows what to do with these
                return _response(reply, record)
            action: Action = {}
            try:
                action = parse(str(reply.text))
                choices.check(action)
                if action["tool"] == "finish":
                    break
                _refuse_repeat(action, now.turn, choices)
                calls = await now.translator.calls(action)
            except NotRead:
                action = {"tool": "read", "path": action["path"]}
                calls = await now.translator.calls(action)
            except Unusable as refusal:
                logger.info("Refused %s: %s", reply.text, refusal)
                to_rewrite = _after_failed_edit(action, now) if attempt == 1 and not to_rewrite else None
                _narrow(choices, action, refusal, now, messages)
                messages = [*messages, AIMessage(reply.text), HumanMessage(str(refusal))]
                action = {"tool": "finish", "answer": _GAVE_UP}
                continue
            return _response(reply, {**record, "action": action}, content="", tool_calls=calls)

        if request.response_format is not None:
            asked = HumanMessage("Now give that answer in the required format.")
            return await handler(request.override(messages=[*messages, AIMessage(action["answer"]), asked]))
        answer = "\n\n".join(filter(None, [action["answer"].strip() or "Done.", _caveat(now)]))
        return _response(reply, record, content=answer)

    async def _rewrite(
        self, path: str, now: _Situation, handler: ModelHandler, record: dict[str, Any]
    ) -> Response | None:
        """The edit that comes of having the model write the file out. None if that is no use."""
        messages = await _rewrite.request(path, now.intent, now.turn, now.project)
        request = now.request.override(messages=messages, tools=[], tool_choice=None)
        reply = await self._ask(request, None, handler)
        if ending_of(reply):  # part of a program must not take the place of all of it
            return None
        try:
            text = _rewrite.new_text(path, await now.project.text(path) or "", str(reply.text))
            action = {"tool": "create", "path": path, "text": text}
            calls = await now.translator.calls(action)
        except Unusable as refusal:
            logger.info("Refused %s: %s", reply.text, refusal)
            return None
        return _response(reply, {**record, "action": action}, content="", tool_calls=calls)

    async def _ask(self, request: Request, choices: Choices | None, handler: ModelHandler) -> AIMessage:
        """One reply, held to the choices' schema if the server can do that."""
        # The JSON isn't for the user's eyes. The reply that is made from it is streamed in its place.
        model = request.model.model_copy(update={"tags": [*(request.model.tags or ()), TAG_NOSTREAM]})
        request = request.override(model=model, response_format=None)
        settings = _schema_settings(model, choices.schema()) if choices and self._takes_schemas else {}
        try:
            response = await handler(request.override(model_settings={**request.model_settings, **settings}))
        except Exception as error:
            refused = getattr(error, "status_code", None) in (400, 422, 500, 501)
            if not settings or not refused or isinstance(error, ContextOverflowError):
                raise
            response = await handler(request)
            self._takes_schemas = False
            logger.info("The server refused a JSON schema, so replies go unconstrained: %s", error)
        return next(each for each in reversed(response.result) if isinstance(each, AIMessage))


def _schema_settings(model: Any, schema: dict[str, Any]) -> dict[str, Any]:
    if api_of(model) == "chat-completions":
        # As `response_format=`, the client would parse the reply itself, and raise if it was cut off.
        wanted = {"type": "json_schema", "json_schema": {"name": "action", "schema": schema}}
        return {"extra_body": {**(model.extra_body or {}), "response_format": wanted}}
    if type(model).__name__ == "ChatOllama":
        return {"format": schema}
    return {}


def _tool_names(request: Request) -> set[str]:
    return {tool.name for tool in request.tools if not isinstance(tool, dict)}


def _own_tools(request: Request) -> Mapping[str, Any]:
    tools = [tool for tool in request.tools if not isinstance(tool, dict) and tool.name not in _BUILT_IN]
    return {tool.name: convert_to_openai_function(tool) for tool in tools}


async def _look_around(now: _Situation) -> tuple[list[str], list[ToolCall]]:
    """The file list, and the reads that a model would begin with."""
    sizes, complete = await now.project.survey(now.intent)
    recent = [now.project.relative(outcome.path) for outcome in reversed(now.turn.previous().outcomes)]
    relevant = await now.project.relevant(now.intent, sizes, recent)
    calls = [call for path in relevant for call in await now.translator.reads(path)]
    return listed(sizes, relevant, complete), calls


def _check_again(turn: Turn) -> list[ToolCall]:
    """After a fix, the command that had failed."""
    if not turn.steps[-1].changed_files or not turn.commands:
        return []
    last = turn.commands[-1]
    if last.succeeded or last.refused:
        return []
    return [tool_call("execute", **last.call["args"])]


def _with_interpreter(turn: Turn) -> list[ToolCall]:
    """A script that the shell has just failed to start by its name, given to its interpreter."""
    step = turn.steps[-1]
    if step.action.get("tool") != "run" or not step.outcomes:
        return []
    artifact = step.outcomes[-1].result.artifact
    if not isinstance(artifact, dict) or artifact.get("exit_code") not in _CANT_START:
        return []
    command = step.action["command"].strip()
    _, extension = posixpath.splitext(command.partition(" ")[0])
    if extension not in _INTERPRETERS:
        return []
    return [tool_call("execute", command=f"{_INTERPRETERS[extension]} {command}")]


def _unread(now: _Situation) -> list[str]:
    files = [path for path in now.files if not path.endswith("/")]
    return [path for path in files if not any(page.is_whole for page in now.turn.pages(path))]


def _refuse_repeat(action: Action, turn: Turn, choices: Choices) -> None:
    """With nothing changed since, an action would only give the same result again."""
    for step in turn.since_last_change if action["tool"] in ("run", "search", "read") else turn.steps:
        if {**step.action, "problem": ""} != {**action, "problem": ""}:
            continue
        if action["tool"] == "read" and not all(
            page.is_whole for each in step.outcomes for page in turn.pages(each.path)
        ):
            continue
        choices.close(action["tool"])
        if all(outcome.succeeded for outcome in step.outcomes):
            choices.allow_finish()
            raise Unusable("You have done that already. Finish, unless something else is left to do.")
        raise Unusable("You tried that already, and it failed. Do something else.")


def _after_failed_edit(action: Action, now: _Situation) -> str | None:
    """The file to write out, if the model failed to describe its first change to a short program."""
    if action.get("tool") != "replace" or not now.intent.may_change or now.turn.changed_files:
        return None
    path = now.project.relative(str(action.get("path")))
    if _rewrite.is_short_program(path, now.turn) and not now.intent.protects(path):
        return path
    return None


def _narrow(
    choices: Choices, action: Action, refusal: Unusable, now: _Situation, messages: Sequence[AnyMessage]
) -> None:
    """Keep the next attempt from making the same mistake."""
    if isinstance(refusal, NoMatch) and not now.turn.changed_files:
        pages = now.turn.pages(now.project.relative(action["path"]))
        lines = [line.strip() for page in pages for line in page.text.split("\n") if line.strip()]
        choices.limit("replace", "old", lines_like(lines, now.intent.words | words_of(action["old"])))
    elif any(message.text == _prompt.as_json(action) for message in messages):
        choices.close(action["tool"])


def _caveat(now: _Situation) -> str | None:
    """A small model claims success freely, so the answer says what the record shows."""
    commands = now.turn.commands
    if commands and not commands[-1].succeeded:
        return f"Note: the last command did not succeed: `{commands[-1].call['args'].get('command')}`"
    did_more = any(
        outcome.succeeded and outcome.tool not in ("read_file", "grep") for outcome in now.turn.outcomes
    )
    if now.intent.must_change and not did_more:
        return "Note: no file was changed."
    return None


def _response(reply: AIMessage, record: Mapping[str, Any], **fields: Any) -> Response:
    metadata = {**reply.response_metadata, METADATA_KEY: dict(record)}
    return ModelResponse([reply.model_copy(update={**fields, "response_metadata": metadata})])
