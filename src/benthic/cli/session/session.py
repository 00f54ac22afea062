"""One conversation with the agent in one folder. `benthic run`, the chat and ACP all drive this."""

import asyncio
import os
import shlex
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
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
from benthic._core import keys
from benthic._core.model_size import uses_small_profile
from benthic.cli.common import Failure, Interrupted, home, memory_folder, warn
from benthic.cli.session import mcp, models, reach, threads, trust
from benthic.cli.session.allowed_commands import AllowedCommands, prefix_words
from benthic.cli.session.attachments import Attachment
from benthic.cli.session.coding_prompt import CODING_PROMPT
from benthic.cli.session.custom_commands import expand
from benthic.cli.session.customizations import Customizations
from benthic.cli.session.events import Frontend, Notice, Reader, is_question
from benthic.cli.session.gate import Gate, interrupt_on
from benthic.cli.session.hooks.middleware import with_hooks
from benthic.cli.session.hooks.runner import Hooks, Moment
from benthic.cli.session.learning import finish_learning, review_profile, start_learning
from benthic.cli.session.mcp_servers import Servers
from benthic.cli.session.modes import Modes
from benthic.cli.session.policy import Policy
from benthic.cli.session.project import Project, checks_of_work, coding_file_tools
from benthic.cli.session.user_message import SteeringAttachments, UserMessage
from benthic.cli.settings import Settings, changes_provider, checked, load_settings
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
    ends: bool = True
    """Whether closing the session ends the conversation, which learning then reviews at once."""
    typed_commands: dict[str, list[str]] = field(default_factory=dict)
    """By thread, what the model is told with the next message about the user's own `!commands`."""
    jobs: JobsMiddleware = field(default_factory=reach.new_jobs)
    steering_attachments: SteeringAttachments = field(default_factory=SteeringAttachments)
    hooks: Hooks = field(init=False)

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
        base_url = checked({"model": spec, "base_url": base_url}, {"model": "NAME", "base_url": "URL"})[
            "base_url"
        ]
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
        tools = self.tools if self.small else reach.with_fetch_url(self.tools, self.policy)
        self.policy.added_tools = {tool.name: tool for tool in tools}
        by_profile = self._profile_arguments()
        self.policy.learn(by_profile["shared_middleware"])
        questions = [ask_user] if self.asks_user and not self.small else []
        return create_deep_agent(
            self.model,
            [*tools, *questions],
            backend=self.project.backend,
            interrupt_on=interrupt_on(self.policy),
            checkpointer=self.checkpointer,
            journal=self.journal,
            budget=Budget(**limits) if limits else None,
            learning=self.learning,
            **by_profile,
        )

    def _profile_arguments(self) -> dict[str, Any]:
        if self.small:
            # The profile has its own prompt, view of the project and checks. More would crowd the model.
            instructions = [
                each for each in self.customizations.middleware() if isinstance(each, MemoryMiddleware)
            ]
            return {"profile": "small", "shared_middleware": self._governed(instructions)}
        checks = checks_of_work(self.policy, attended=self.attended) if self.settings.check_work else []
        overrides = profile_for(self.model, self.model).tool_description_overrides if self.model else {}
        coding: list[Any] = [coding_file_tools(self.project.backend, overrides), EnvironmentMiddleware()]
        coding += [self.jobs, *reach.tool_search(self.tools)]
        profile = self.settings.profile
        if profile == "auto":  # passed on, it would ask the model's server again
            profile = "gpt" if self.model and is_trained_on_patches(self.model) else "standard"
        return {
            "profile": profile if self.model else "standard",
            "system_prompt": CODING_PROMPT,
            "subagents": self.customizations.subagents(),
            "shared_middleware": self._governed([*coding, *self.customizations.middleware(), *checks]),
        }

    def _governed(self, middleware: list[Any]) -> list[Any]:
        """The middleware, with the policy and the hooks."""
        gate = Gate(self.policy)
        own = [self.steering_attachments, Modes(self.policy, small=self.small), gate]
        return with_hooks(self.hooks, [*middleware, *own], gate.record)

    async def hook_moment(self, say: Callable[[str], Awaitable[None]]) -> Moment:
        """Make the hooks ready for an event between runs, as their files and this thread are now."""
        self.hooks.load()
        messages = await self.messages() if self.hooks.declared else []
        self.hooks.enter(self.thread_id, self.settings.model or "", is_new=not messages)
        return Moment(messages, say)

    async def state(self) -> Mapping[str, Any]:
        return dict((await self.agent().aget_state(self.config)).values)

    async def messages(self) -> list[AnyMessage]:
        return list((await self.state()).get("messages", ()))

    async def unfinished(self) -> bool:
        """Whether the last turn was paused, interrupted or killed."""
        return bool((await self.agent().aget_state(self.config)).tasks)

    async def undo(self, to: int | None = None, *, force: bool = False) -> RewindResult:
        with threads.claim(self.thread_id):
            try:
                return await arewind(self._agent_for_undo(), self.config, to=to, force=force)
            except (ValueError, sqlite3.DatabaseError) as error:
                raise Failure(str(error)) from None

    async def redo(self, *, force: bool = False) -> RedoResult:
        with threads.claim(self.thread_id):
            try:
                return await aredo(self._agent_for_undo(), self.config, force=force)
            except (ValueError, sqlite3.DatabaseError) as error:
                raise Failure(str(error)) from None

    async def fork(self, thread_id: str | None = None) -> str:
        """Copy the thread to a new one, and return that one's id."""
        original, thread_id = threads.find(self.thread_id), thread_id or threads.new_id()
        if original is None:
            raise Failure("There is nothing to fork yet.")
        threads.check_id(thread_id)
        if threads.find(thread_id):
            raise Failure(f"Thread {thread_id!r} exists already. Give the fork another id.")
        with threads.claim(self.thread_id), threads.claim(thread_id):
            try:
                await afork(self._agent_for_undo(), self.config, thread_id)
            except ValueError as error:
                raise Failure(str(error)) from None
            threads.record(thread_id, original.folder, f"Fork: {original.title}", original.settings)
        return thread_id

    async def changes(self, turn: str | None = None) -> list[Change]:
        """What the thread, or one turn of it, changed in files, by path from the project if it is inside."""
        found = await asyncio.to_thread(self.journal.changes, self.thread_id, turn)
        paths = self.project.paths
        return [replace(each, path=paths.shown(each.path).removeprefix(paths.root + "/")) for each in found]

    def add_folder(self, name: str) -> Path:
        """Treat another folder as part of the project from now on, and return its real path."""
        folder = reach.add_folder(name, self.project.backend, self.policy)
        self.settings = replace(self.settings, add_dir=[*self.settings.add_dir, str(folder)])
        return folder

    def _agent_for_undo(self) -> Any:
        """The agent with learning, even where that is off now: the turn may have been recorded."""
        if self.learning or not memory_folder().exists():
            return self.agent()
        return replace(self, learning=Learning(memory_folder())).agent()

    async def turn(self, text: str | None, frontend: Frontend) -> Outcome:
        """Send a message, or with None go on with the unfinished turn."""
        with threads.claim(self.thread_id), self.explaining():
            moment = await self.hook_moment(lambda notice: frontend.show(Notice(notice)))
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

    async def _user_messages(self, text: str, frontend: Frontend) -> list[HumanMessage]:
        """The text, any custom command's prompt, and the attachments, of which the frontend is told."""
        command = await expand(text, self.customizations, self.policy, self.thread_id, frontend)
        given, self.attachments = self.attachments, []
        message = self.new_message()
        template = command.mentions if command else ""
        typed, *attached = await asyncio.to_thread(message.compose, text, given, template)
        for event in message.events:
            await frontend.show(event)
        notes = self.typed_commands.pop(self.thread_id, [])
        if command and self.small:  # that profile goes by the words of the request itself
            typed = HumanMessage(f"{text}\n\n{command.prompt}")
        elif command:
            notes.append(command.prompt)
        marks = {keys.SOURCE: "command"}
        return [typed, *(HumanMessage(note, additional_kwargs=marks) for note in notes), *attached]

    async def _turn(self, text: str | None, frontend: Frontend) -> Outcome:
        agent, reader = self.agent(), Reader()
        # An empty resume answers nothing: it goes on, or raises again the questions that are still open.
        graph_input: Any = Command(resume={})
        if text is not None:
            graph_input = {"messages": await self._user_messages(text, frontend)}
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


@asynccontextmanager
async def open_session(
    folder: Path,
    flags: Mapping[str, Any],
    thread_id: str | None = None,
    *,
    model: BaseChatModel | None = None,
    offline: bool = False,
    servers: Mapping[str, mcp.Server] | None = None,
) -> AsyncIterator[Session]:
    """A session in `folder`. One that is `offline` has no model, MCP server or learning, and runs no turn."""
    thread = threads.find_in(folder, thread_id) if thread_id else None
    trusted = trust.is_trusted(folder)
    settings = load_settings(folder, flags, trusted=trusted, thread=thread.settings if thread else None)
    if not offline:
        ignored = trust.open_requests(folder)
        if ignored:
            warn("\n  ".join(["Ignored until you run `benthic trust` in this folder:", *ignored]))
    _check_prefixes(settings.allow_commands, flags.get("allow_commands", ()))
    added = reach.folders_to_add(settings.add_dir, flags.get("add_dir", ()), folder)
    settings = replace(settings, add_dir=added)
    async with AsyncExitStack() as stack:
        project = Project.open(folder, settings, stack)
        commands = AllowedCommands([*settings.allow_commands])
        policy = Policy(folder, settings.mode, {*settings.allow_tools}, commands, project.paths)
        reach.equip(policy, settings, stack)
        saver = await stack.enter_async_context(threads.checkpointer())
        journal = Journal(home() / "journal", commands=True, exclude=[home()])
        session = Session(
            project, settings, policy, thread_id or threads.new_id(), saver, journal, trusted, model
        )
        session.attachments += flags.get("attachments", ())
        stack.callback(reach.end_jobs, session.jobs)
        if not offline:
            await asyncio.to_thread(policy.enter, settings.mode)
            session.hooks.open()
            await asyncio.to_thread(_prune_daily, journal, settings.undo_days)
            if model is None:
                await asyncio.to_thread(session.use_model, settings.model, settings.base_url)
            # A small model's reviews would fill the memory with junk, and hold up its server.
            learning_was_asked_for = settings.review_model or "learning" in settings.explicit
            if settings.learning and (learning_was_asked_for or not session.small):
                _start_learning(session, stack)
            session.servers = Servers(folder, servers or {})
            stack.push_async_callback(session.servers.close)
            session.servers.read(trusted=trusted)
            await session.servers.start()
            session.servers.warn_of_failures()
            session.take_mcp_tools()
        yield session


def _check_prefixes(prefixes: Sequence[str], from_flags: Sequence[str]) -> None:
    """Refuse a flag's prefix that could match no command, and warn of a file's."""
    for prefix in prefixes:
        if prefix_words(prefix) is None:
            problem = f"{prefix!r} must be the first words of one command, such as 'npm test'."
            if prefix in from_flags:
                raise Failure(f"--allow-commands {problem}", 2)
            warn(f"Ignored in allow_commands: {problem}")


def _prune_daily(journal: Journal, days: int) -> None:
    """Drop undo history older than `days`, at most once a day: it reads the whole journal, which is slow."""
    stamp = home() / "journal.pruned"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < 86400:
        return
    stamp.touch()
    if (home() / "journal").exists():
        try:
            journal.prune(older_than=timedelta(days=min(days, 100_000)))
        except sqlite3.DatabaseError as error:
            raise Failure(str(error)) from None


def _start_learning(session: Session, stack: AsyncExitStack) -> None:
    """Give the session its `Learning`, which `stack` closes."""
    settings = session.settings
    reviewer = None
    if settings.review_model:
        options = models.ModelOptions(openai_api=settings.openai_api)
        reviewer = models.make_model(settings.review_model, settings.base_url, options)
    learning = start_learning(
        settings,
        session.project.folder,
        review_model=reviewer,
        review_profile=review_profile(settings),
        on_change=session.learned.append,
    )
    session.learning = learning

    @stack.callback
    def close() -> None:
        if session.ends:
            finish_learning(learning, session.settings)
        else:
            learning.close()
