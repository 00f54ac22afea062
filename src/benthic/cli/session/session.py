"""One conversation with the agent in one folder. `benthic run`, the chat and ACP all drive this."""

import asyncio
import os
import shlex
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from benthic import (
    Budget,
    Journal,
    RedoResult,
    RewindResult,
    afork,
    aredo,
    arewind,
    ask_user,
    create_deep_agent,
)
from benthic._agent.plan import profile_for
from benthic._core.model_size import uses_small_profile
from benthic.cli.common import Failure, Interrupted, memory_folder, warn
from benthic.cli.session import mcp, models, threads
from benthic.cli.session.approvals.gate import Gate, interrupt_on
from benthic.cli.session.approvals.modes import Modes
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.attachments import Attachment
from benthic.cli.session.coding import (
    CODING_PROMPT,
    checks_of_work,
    coding_file_tools,
    tool_search,
    with_fetch_url,
)
from benthic.cli.session.custom_commands import expand
from benthic.cli.session.customizations import Customizations
from benthic.cli.session.events import Frontend, Notice, Reader, is_question
from benthic.cli.session.hooks.middleware import with_hooks
from benthic.cli.session.hooks.runner import Hooks, Moment
from benthic.cli.session.mcp_servers import Servers
from benthic.cli.session.project import Project
from benthic.cli.session.user_message import SteeringAttachments, UserMessage
from benthic.cli.settings import Settings, changes_provider, checked
from benthic.journal import Change
from benthic.memory import Learning
from benthic.middleware import EnvironmentMiddleware, JobsMiddleware, MemoryMiddleware
from benthic.middleware._apply_patch import is_trained_on_patches

Action = Mapping[str, Any]
Decision = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """How a turn ended. `pending` holds the tool calls that a paused turn waits on."""

    status: Literal["done", "paused", "stopped"]
    answer: str
    stop_reason: str | None
    usage: Mapping[str, Any]
    pending: list[Action]
    verification: str | None = None


def _new_jobs() -> JobsMiddleware:
    """A server that an earlier turn started lasts until the session ends, whatever turn is stopped."""
    return JobsMiddleware(timeout=None, cancel_ends_all=False)


@dataclass
class Session:
    """A thread, and all that is needed to run turns on it. Make one with `open_session`."""

    project: Project
    settings: Settings
    policy: Policy
    thread_id: str
    checkpointer: Any
    journal: Journal
    trusted: bool = False
    model: BaseChatModel | None = None
    learning: Learning | None = None
    learned: list[Any] = field(default_factory=list)
    """The changes that background reviews have made and that nobody has been told of."""
    tools: list[BaseTool] = field(default_factory=list)
    servers: Servers = field(default_factory=lambda: Servers(Path.cwd()))
    attachments: list[Attachment] = field(default_factory=list)
    """What goes with the next message, besides the files that it names."""
    small: bool = False
    """Whether the profile for small models applies."""
    attended: bool = True
    """Whether there is someone to approve calls."""
    asks_user: bool = False
    """Whether the frontend can put the agent's own questions to someone."""
    review_on_close: bool = True
    """Whether closing the session ends the conversation, which learning then reviews at once."""
    jobs: JobsMiddleware = field(default_factory=_new_jobs)
    steering_attachments: SteeringAttachments = field(default_factory=SteeringAttachments)
    hooks: Hooks = field(init=False)
    _shell_notes_by_thread: dict[str, list[str]] = field(default_factory=dict)
    _latest_agent: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.hooks = Hooks(self.policy)

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread_id}}

    @property
    def customizations(self) -> Customizations:
        return Customizations(self.project, self.trusted)

    @property
    def window(self) -> int | None:
        """The model's context window in tokens, if it is known."""
        if self.model is None or not self.model.profile:
            return None
        return self.model.profile.get("max_input_tokens")

    @property
    def shell_notes(self) -> list[str]:
        """What the model is told, with this thread's next message, about the user's own `!commands`."""
        return self._shell_notes_by_thread.setdefault(self.thread_id, [])

    def command(self, *words: str) -> str:
        """A command line that goes on with this thread."""
        return shlex.join(["benthic", *words, "--thread", self.thread_id])

    def use_model(self, spec: str | None, base_url: str | None) -> None:
        spec = models.choose(spec, base_url)
        self.model = models.make_model(spec, base_url, models.ModelOptions.of(self.settings))
        self.settings = replace(self.settings, model=spec, base_url=base_url)
        self.small = uses_small_profile(self.settings.profile, self.model)
        if self.small and self.settings.profile == "auto":
            warn("This model is small, so it gets the small profile. --profile standard turns that off.")

    def switch_model(self, spec: str, base_url: str | None) -> None:
        """Change the model, keeping the server unless it is another provider's."""
        values = checked({"model": spec, "base_url": base_url}, {"model": "NAME", "base_url": "URL"})
        base_url = values["base_url"]
        if not base_url and not changes_provider(self.settings.model, spec):
            base_url = self.settings.base_url
        self.use_model(spec, base_url or None)

    def take_mcp_tools(self) -> None:
        """Use the tools that the servers have now. `allow_tools` may name one as `mcp__server__tool`."""
        self.tools = self.servers.tools()
        self.policy.tools |= {tool.name for tool in self.tools if mcp.full_name(tool) in self.policy.tools}

    def agent(self) -> Any:
        """The agent, built afresh so that it sees the instructions, skills and subagents as they are now."""
        limits = self.settings.limits()
        tools = self.tools if self.small else with_fetch_url(self.tools, self.policy)
        self.policy.added_tools = {tool.name: tool for tool in tools}
        by_profile = self._profile_arguments()
        self.policy.note_tools_of(by_profile["shared_middleware"])
        questions = [ask_user] if self.asks_user and not self.small else []
        reached = [self.customizations.top, *self.policy.folders, *self.policy.readable]
        self._latest_agent = create_deep_agent(
            self.model,
            [*tools, *questions],
            backend=self.project.backend,
            permissions=self.project.permissions(reached),
            interrupt_on=interrupt_on(self.policy),
            checkpointer=self.checkpointer,
            journal=self.journal,
            budget=Budget(**limits) if limits else None,
            learning=self.learning,
            **by_profile,
        )
        return self._latest_agent

    def latest_agent(self) -> Any:
        """The agent as it was last built. That is enough to read the thread, or to steer or stop its run."""
        return self._latest_agent or self.agent()

    def _profile_arguments(self) -> dict[str, Any]:
        if self.small:
            # The profile has its own prompt, view of the project and checks. More would crowd the model.
            instructions = [
                each for each in self.customizations.middleware() if isinstance(each, MemoryMiddleware)
            ]
            return {"profile": "small", "shared_middleware": self._with_policy_and_hooks(instructions)}
        checks = checks_of_work(self.policy, attended=self.attended) if self.settings.check_work else []
        overrides = profile_for(self.model, self.model).tool_description_overrides if self.model else {}
        coding: list[Any] = [coding_file_tools(self.project.backend, overrides), EnvironmentMiddleware()]
        coding += [self.jobs, *tool_search(self.tools)]
        profile = self.settings.profile
        if profile == "auto":  # passed on, it would ask the model's server again
            profile = "gpt" if self.model and is_trained_on_patches(self.model) else "standard"
        return {
            "profile": profile if self.model else "standard",
            "system_prompt": CODING_PROMPT,
            "subagents": self.customizations.subagents(),
            "shared_middleware": self._with_policy_and_hooks(
                [*coding, *self.customizations.middleware(), *checks]
            ),
        }

    def _with_policy_and_hooks(self, middleware: list[Any]) -> list[Any]:
        gate = Gate(self.policy)
        own = [self.steering_attachments, Modes(self.policy, small=self.small), gate]
        return with_hooks(self.hooks, [*middleware, *own], gate.record)

    async def prepare_hooks(self, say: Callable[[str], Awaitable[None]]) -> Moment:
        """Make the hooks ready for an event between runs, as their files and this thread are now."""
        self.hooks.load()
        messages = await self.messages() if self.hooks.declared else []
        self.hooks.enter(self.thread_id, self.settings.model or "", is_new=not messages)
        return Moment(messages, say)

    async def state(self) -> Mapping[str, Any]:
        return dict((await self.latest_agent().aget_state(self.config)).values)

    async def messages(self) -> list[AnyMessage]:
        return list((await self.state()).get("messages", ()))

    async def unfinished(self) -> bool:
        """Whether the last turn was paused, interrupted or killed."""
        return bool((await self.latest_agent().aget_state(self.config)).tasks)

    async def undo(self, to: int | None = None, *, force: bool = False) -> RewindResult:
        with self._changing_history() as agent:
            return await arewind(agent, self.config, to=to, force=force)

    async def redo(self, *, force: bool = False) -> RedoResult:
        with self._changing_history() as agent:
            return await aredo(agent, self.config, force=force)

    async def fork(self, thread_id: str | None = None) -> str:
        """Copy the thread to a new one, and return that one's id."""
        original, thread_id = threads.find(self.thread_id), thread_id or threads.new_id()
        if original is None:
            raise Failure("There is nothing to fork yet.")
        threads.check_id(thread_id)
        if threads.find(thread_id):
            raise Failure(f"Thread {thread_id!r} exists already. Give the fork another id.")
        with self._changing_history() as agent, threads.claim(thread_id):
            await afork(agent, self.config, thread_id)
            threads.record(thread_id, original.folder, f"Fork: {original.title}", original.settings)
        return thread_id

    @contextmanager
    def _changing_history(self) -> Iterator[Any]:
        """Claim the thread, and give an agent that can rewind or fork it. A refusal becomes a `Failure`."""
        with threads.claim(self.thread_id):
            try:
                session = self
                # Learning may be off now, and yet have recorded the turn.
                if not self.learning and memory_folder().exists():
                    session = replace(self, learning=Learning(memory_folder()))
                yield session.agent()
            except (ValueError, sqlite3.DatabaseError) as error:
                raise Failure(str(error)) from None

    async def changes(self, turn: str | None = None) -> list[Change]:
        """What the thread, or one turn of it, changed in files, by path from the project if it is inside."""
        found = await asyncio.to_thread(self.journal.changes, self.thread_id, turn)
        paths = self.project.paths
        return [replace(each, path=paths.shown(each.path).removeprefix(paths.root + "/")) for each in found]

    def add_folder(self, name: str) -> Path:
        """Treat another folder as part of the project from now on, and return its real path."""
        folder = self.project.add_folder(name)
        self.settings = replace(self.settings, add_dir=[*self.settings.add_dir, str(folder)])
        return folder

    async def turn(self, text: str | None, frontend: Frontend) -> Outcome:
        """Send a message, or with None go on with the unfinished turn."""
        with threads.claim(self.thread_id), self.explaining():
            moment = await self.prepare_hooks(lambda notice: frontend.show(Notice(notice)))
            await self.hooks.start_if_due(moment)
            if text is not None:
                await self.hooks.submit(text, moment)
            return await self._turn(text, frontend)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn an error into a `Failure` that says what to do."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Failure | Interrupted) or os.environ.get("BENTHIC_DEBUG"):
                raise
            raise Failure(models.explain(error, self.settings.model or "", self.settings.base_url)) from error

    def new_message(self) -> UserMessage:
        """A message of the user's, which may attach what the agent may read."""
        readable = [*self.policy.folders, *self.policy.readable]
        return UserMessage(self.project, self.model, readable, media_from_anywhere=self.attended)

    async def _turn(self, text: str | None, frontend: Frontend) -> Outcome:
        agent, reader = self.agent(), Reader()
        # An empty resume answers nothing: it goes on, or raises again the questions that are still open.
        graph_input: Any = Command(resume={})
        if text is not None:
            command = await expand(text, self.customizations, self.policy, self.thread_id, frontend)
            given, self.attachments = self.attachments, []
            messages = await self.new_message().start_turn(
                text, frontend, given=given, command=command, shell_notes=self.shell_notes, small=self.small
            )
            graph_input = {"messages": messages}
        else:
            for call in reader.expect(await self.messages()):
                await frontend.show(call)
        threads.record(self.thread_id, self.project.folder, text or "", self.settings.kept_by_thread())
        pending: list[Action] = []
        while True:
            stream = agent.astream(graph_input, self.config, stream_mode=list(reader.MODES), subgraphs=True)
            async with aclosing(stream):
                async for part in stream:
                    for event in reader.read(*part):
                        await frontend.show(event)
            questions, reader.interrupts = reader.interrupts, {}
            if not questions:
                break
            answers = await self._answer_questions(questions, frontend)
            if answers is None:
                pending = [action for each in questions.values() for action in each["action_requests"]]
                break
            graph_input = Command(resume=answers)
        return _outcome((await agent.aget_state(self.config)).values, pending)

    async def _answer_questions(
        self, questions: Mapping[str, Any], frontend: Frontend
    ) -> dict[str, Any] | None:
        """The decisions for each interrupt, by its id. None if the frontend leaves a call undecided."""
        answers: dict[str, Any] = {}
        for key, question in questions.items():
            answers[key] = {"decisions": []}
            for action in question["action_requests"]:
                decision: Decision | None = {"type": "approve"}
                refusal = self.policy.refusal(action["name"], action["args"])
                if is_question(action):
                    decision = await frontend.ask(action)
                elif refusal is not None:  # the user turned plan mode on after the call was made
                    decision = {"type": "reject", "message": refusal, "automatic": True}
                elif "hook" in action or not self.policy.allows(action["name"], action["args"]):
                    decision = await frontend.ask(action)
                if decision is None:
                    return None
                answers[key]["decisions"].append(decision)
        return answers


def _outcome(state: Mapping[str, Any], pending: list[Action]) -> Outcome:
    reason, usage = state.get("stop_reason"), state.get("usage") or {}
    if pending:
        return Outcome("paused", "", reason, usage, pending)
    messages, answer = state.get("messages"), ""
    if messages and isinstance(messages[-1], AIMessage):
        answer = str(messages[-1].text)
    return Outcome("stopped" if reason else "done", answer, reason, usage, [], state.get("verification"))
