"""Benthic as an agent of Harbor: `harbor run -a benthic.cli.harbor:BenthicAgent`.

The agent and the model's keys stay on the host. Only commands go into the task's environment.
"""

import asyncio
import shlex
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import Field

from benthic import Budget, create_deep_agent
from benthic._core.usage import usage_of
from benthic._version import __version__
from benthic.backends.protocol import ExecuteResponse
from benthic.backends.sandbox import MAX_OUTPUT_BYTES, BaseSandbox
from benthic.cli.commands import atif
from benthic.cli.common import to_json
from benthic.cli.session import models
from benthic.cli.session.coding import CODING_PROMPT, coding_file_tools
from benthic.cli.settings import LIMITS
from benthic.middleware import (
    EnvironmentMiddleware,
    SyntaxCheckMiddleware,
    VerificationMiddleware,
)

_PROVIDERS = {"gemini": "google_genai", "vertex_ai": "google_vertexai", "bedrock": "bedrock_converse"}
_UNATTENDED = """## This run
Nobody can answer questions: decide for yourself, and finish the task. The machine is the task's own, so you \
may install what it needs."""
_GRACE_SECONDS = 30

# Output goes to a file, since a server left running would hold a pipe open, or die when it closed.
_SCRIPT = """\
out=$(mktemp) || exit
limit=; if command -v timeout >/dev/null; then limit="timeout -k 5 {seconds}"; fi
$limit "$(command -v bash || echo sh)" -c {command} >"$out" 2>&1 </dev/null
status=$?
if [ "$(wc -c <"$out")" -le {most} ]; then cat "$out"
else head -c {half} "$out"; printf '\\n[The middle of the output is left out.]\\n'; tail -c {half} "$out"; fi
rm -f "$out"
exit $status"""


class _TaskSandbox(BaseSandbox):
    """A task's environment as a backend. Harbor's calls must all run on the event loop that made it."""

    def __init__(self, environment: BaseEnvironment, workdir: str, timeout: int) -> None:
        super().__init__()
        self.workdir = workdir
        self._environment, self._default_timeout = environment, timeout
        self._loop = asyncio.get_running_loop()

    @property
    def id(self) -> str:
        return str(self._environment.session_id)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return asyncio.run_coroutine_threadsafe(self.aexecute(command, timeout=timeout), self._loop).result()

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = timeout or self._default_timeout
        script = _SCRIPT.format(
            command=shlex.quote(command), seconds=seconds, most=MAX_OUTPUT_BYTES, half=MAX_OUTPUT_BYTES // 2
        )
        try:
            result = await self._environment.exec(script, timeout_sec=seconds + _GRACE_SECONDS)
        except (RuntimeError, OSError, ValueError) as error:  # such as a command that is too long to start
            return ExecuteResponse(f"Error: the command failed in the task's environment: {error}", 1)
        output = (result.stdout or "") + (result.stderr or "")
        if result.return_code == 124:
            output += f"\nThe command timed out after {seconds} seconds."
        return ExecuteResponse(output, result.return_code)


class _Options(AgentOptions):  # type: ignore[misc]
    api_base: str | None = Field(None, description="A chat-completions server, as the command's --base-url.")
    context_window: int | None = Field(None, gt=0, description="The model's window, in tokens.")
    command_timeout: int = Field(120, gt=0, description="Seconds for a command, unless the model says.")
    max_model_calls: int | None = Field(None, gt=0, description="The most model calls for a task.")
    max_tokens: int | None = Field(None, gt=0, description="The most tokens for a task.")
    max_cost_usd: float | None = Field(None, gt=0, description="The most dollars for a task.")
    max_seconds: float | None = Field(None, gt=0, description="The most seconds for a task.")


class BenthicAgent(BaseAgent):  # type: ignore[misc]
    """The command's coding agent, with no approvals and no learning: each trial starts from nothing."""

    capabilities = AgentCapabilities(atif=True)
    options_model = _Options

    @staticmethod
    def name() -> str:
        return "benthic"

    def version(self) -> str:
        return __version__

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in the task's environment."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if self.mcp_servers or self.skills_dir:
            self.logger.warning("Benthic doesn't load a task's MCP servers or skills.")
        workdir = ((await environment.exec("pwd")).stdout or "/").strip().splitlines()[-1]
        sandbox = _TaskSandbox(environment, workdir, self.options.command_timeout)
        limits = self.options.model_dump(include=set(LIMITS), exclude_none=True)
        saver = InMemorySaver()
        agent = create_deep_agent(
            self._model(),
            system_prompt=f"{CODING_PROMPT}\n\n{_UNATTENDED}",
            backend=sandbox,
            shared_middleware=[
                coding_file_tools(sandbox),
                EnvironmentMiddleware(),
                SyntaxCheckMiddleware(),
                VerificationMiddleware(),
            ],
            checkpointer=saver,
            budget=Budget(**limits) if limits else None,
        )
        thread_id = self.session_id or sandbox.id
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        states: Any = agent.astream({"messages": [("user", instruction)]}, config, stream_mode="values")
        try:
            async with aclosing(states):
                async for state in states:
                    _report(context, state.get("usage") or {})
        finally:  # Harbor cancels a run that is out of time, and its trajectory is wanted most then
            document = await atif.trajectory(saver, thread_id, self.model_name)
            (self.logs_dir / "trajectory.json").write_text(to_json(document), encoding="utf-8")
            _report(context, usage_of(document["final_metrics"]["extra"]["agents"]))
            context.metadata = document.get("extra")

    def _model(self) -> BaseChatModel:
        """The client for Harbor's `provider/model`."""
        provider, _, name = (self.model_name or "").partition("/")
        if not name:
            raise ValueError(f"Give the model as -m provider/model, not {self.model_name!r}.")
        model = models.make_model(f"{_PROVIDERS.get(provider, provider)}:{name}", self.options.api_base)
        if self.options.context_window:
            model.profile = {**(model.profile or {}), "max_input_tokens": self.options.context_window}
        return model


def _report(context: AgentContext, usage: Mapping[str, Any]) -> None:
    context.n_input_tokens = usage.get("input_tokens")
    context.n_cache_tokens = usage.get("cached_tokens")
    context.n_output_tokens = usage.get("output_tokens")
    context.cost_usd = usage.get("cost_usd")
