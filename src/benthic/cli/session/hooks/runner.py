"""A session's hooks: which of them an event starts, and the events that happen outside the agent's loop."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage

from benthic.cli.common import STOPPED, Failure
from benthic.cli.session import trust
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.hooks.claude_format import MODES, ToolUse, as_json, transcript
from benthic.cli.session.hooks.files import EVENTS, PROJECT_FILES, Hook, read_hooks, user_file
from benthic.cli.session.hooks.verdict import Verdict, run_hook

_SLOW_SECONDS = 5
_NEEDS_TRUST = "doesn't run until you run `benthic trust` in this folder"


@dataclass(frozen=True)
class Moment:
    """The conversation at an event, and a way to tell the user something then."""

    messages: Sequence[AnyMessage]
    say: Callable[[str], Awaitable[None]]


@dataclass
class Hooks:
    """The hooks of one session, and what they have decided that the agent has yet to act on.

    Attributes:
        context: Texts that go to the main agent before its next reply.
        stop: Why a hook has ended this turn, if one has.
    """

    policy: Policy
    declared: list[Hook] = field(default_factory=list)
    context: list[str] = field(default_factory=list)
    stop: str | None = None
    _thread_id: str = ""
    _model: str = ""
    _start: str | None = None  # the source of a SessionStart that is due
    _known_untrusted: set[Hook] = field(default_factory=set)

    def load(self) -> None:
        """Read the files as they are now."""
        folder = self.policy.folder
        self.declared = read_hooks(folder, trusted=trust.may_run_hooks(folder))

    def open(self) -> None:
        """Load them for a new session, whose start has named those that lack trust."""
        self.load()
        self._known_untrusted = set(trust.untrusted(self.policy.folder, self.declared))

    def has(self, event: str) -> bool:
        return any(hook.event == event for hook in self.declared)

    def listing(self) -> str:
        """What `/hooks` shows."""
        self.load()
        if not self.declared:
            return f"No hooks. Declare yours in {user_file()}, or the project's in {PROJECT_FILES[0]}."
        untrusted = trust.untrusted(self.policy.folder, self.declared)
        hooks = sorted(self.declared, key=lambda hook: EVENTS.index(hook.event))
        return "\n".join(f"{hook} ({_NEEDS_TRUST})" if hook in untrusted else str(hook) for hook in hooks)

    def enter(self, thread_id: str, model: str, *, is_new: bool) -> None:
        """Say which thread the events that follow belong to. In another thread, a session starts."""
        if thread_id != self._thread_id:
            self._start = "resume"
            if is_new:
                self._start = "clear" if self._thread_id else "startup"
            self.context.clear()
        self._thread_id, self._model, self.stop = thread_id, model, None

    async def start_if_due(self, moment: Moment) -> None:
        source = self._start
        if source is None:
            return
        verdict = await self.fire("SessionStart", {"source": source, "model": self._model}, moment, [source])
        self._start = None
        if verdict.blocks:
            await moment.say(f"A SessionStart hook says: {verdict.reason}")
        self.context += verdict.context
        self.stop = self.stop or verdict.stop

    async def submit(self, prompt: str, moment: Moment) -> None:
        """Put the user's words before the hooks. Raises a `Failure` if they must not be sent."""
        if self.stop:
            raise Failure(f"Not sent, because of a SessionStart hook: {self.stop}", STOPPED)
        verdict = await self.fire("UserPromptSubmit", {"prompt": prompt}, moment)
        if verdict.stop or verdict.blocks:
            raise Failure(f"Not sent, because of a hook: {verdict.stop or verdict.reason}", STOPPED)
        self.context += verdict.context

    async def may_compact(self, trigger: str, instructions: str, moment: Moment) -> bool:
        fields = {"trigger": trigger, "custom_instructions": instructions}
        verdict = await self.fire("PreCompact", fields, moment, [trigger])
        if verdict.stop or verdict.blocks:
            await moment.say(f"Not summarized, because of a hook: {verdict.stop or verdict.reason}")
            self.stop = self.stop or verdict.stop
            return False
        return True

    def compacted(self) -> None:
        self._start = "compact"

    def matching(self, event: str, names: Sequence[str], use: ToolUse | None = None) -> list[Hook]:
        """The hooks that an event would start, trusted or not."""
        found = [hook for hook in self.declared if hook.event == event and hook.matches(names)]
        return [hook for hook in found if use is None or use.meets(hook.condition, hook.folder)]

    async def fire(
        self,
        event: str,
        fields: Mapping[str, Any],
        moment: Moment,
        names: Sequence[str] = (),
        use: ToolUse | None = None,
    ) -> Verdict:
        """Run the hooks whose matchers take one of `names`, side by side, and tell the user their notices."""
        verdict = Verdict()
        hooks = await self._trusted(self.matching(event, names, use), moment)
        if not hooks:
            return verdict
        with tempfile.TemporaryDirectory(prefix="benthic-hook-") as scratch:
            path = Path(scratch, "transcript.jsonl")
            with path.open("w", encoding="utf-8") as file:
                await asyncio.to_thread(file.writelines, transcript(moment.messages, self._thread_id))
            common = {
                "session_id": self._thread_id,
                "transcript_path": str(path),
                "cwd": str(self.policy.folder),
                "permission_mode": MODES.get(self.policy.mode, "default"),
                "hook_event_name": event,
            }
            stdin = as_json({**common, **fields})
            for each in await asyncio.gather(*(self._run(hook, stdin, moment) for hook in hooks)):
                verdict.add(each)
        for notice in verdict.notices:
            await moment.say(notice)
        return verdict

    async def _trusted(self, hooks: list[Hook], moment: Moment) -> list[Hook]:
        """Those that may run, each command once. A script can change at any time, so this is never cached."""
        if not hooks:
            return []
        untrusted = await asyncio.to_thread(trust.untrusted, self.policy.folder, hooks)
        for hook in untrusted:
            if hook not in self._known_untrusted:
                self._known_untrusted.add(hook)
                await moment.say(
                    f"The {hook.event} hook `{hook.label}` is new or changed, so it {_NEEDS_TRUST}."
                )
        trusted = [hook for hook in hooks if hook not in untrusted]
        self._known_untrusted.difference_update(trusted)
        return list({(hook.command, hook.args, hook.folder): hook for hook in trusted}.values())

    async def _run(self, hook: Hook, stdin: str, moment: Moment) -> Verdict:
        async def tell_if_slow() -> None:
            await asyncio.sleep(_SLOW_SECONDS)
            await moment.say(f"Waiting up to {hook.seconds:g} s for the {hook.event} hook `{hook.label}`.")

        telling = asyncio.create_task(tell_if_slow())
        try:
            return await run_hook(hook, stdin)
        finally:
            telling.cancel()
