"""`benthic doctor`: tries each thing that a run depends on."""

import asyncio
import shutil
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from benthic.cli.chat.terminal import console
from benthic.cli.common import Failure, count, home, memory_folder, safe
from benthic.cli.session import models, threads, trust
from benthic.cli.session.hooks.files import read_hooks
from benthic.cli.session.mcp_servers import Servers
from benthic.cli.session.project import Project
from benthic.cli.settings import PROJECT_FILE, Settings, load_settings

_MODEL_SECONDS = 60


class _Advice(Exception):
    """Something worth knowing that stops no run."""


async def run_doctor(flags: Mapping[str, Any]) -> int:
    """Print a line for each check, and return 1 if any failed."""
    checks = _Checks(Path.cwd(), flags, Settings())
    passed = [
        await _report("settings", checks.check_settings),
        await _report("model", checks.check_model),
        await _report("sandbox", checks.check_sandbox),
        await _report("ripgrep", checks.check_ripgrep),
        await _report("learning", checks.check_learning),
        await _report("storage", checks.check_storage),
        await _report("mcp", checks.check_mcp),
    ]
    return 0 if all(passed) else 1


async def _report(name: str, check: Callable[[], Awaitable[str]]) -> bool:
    try:
        mark, style, text = "ok", "green", await check()
    except _Advice as advice:
        mark, style, text = "note", "yellow", str(advice)
    except (Failure, OSError, sqlite3.Error) as error:
        mark, style, text = "FAIL", "red", str(error)
    text = safe(text).replace("\n", "\n" + " " * 15)
    console().print(Text.assemble((f"{mark:5}", style), (f"{name:10}", "bold"), text), soft_wrap=True)
    return mark != "FAIL"


async def _try_model(model: Any, spec: str, base_url: str | None) -> None:
    try:
        await asyncio.wait_for(model.ainvoke("Reply with the word OK."), _MODEL_SECONDS)
    except TimeoutError:
        raise Failure(f"{spec} gave no answer in {_MODEL_SECONDS} s.") from None
    except Exception as error:
        raise Failure(models.explain(error, spec, base_url)) from None


def _check_database(path: Path) -> None:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            verdict = database.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.OperationalError as error:
        raise Failure(f"Can't open {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise Failure(
            f"{path} is damaged: {verdict}\n"
            "Restore it from a backup, or move it away with its -wal and -shm files to start without it."
        )


@dataclass
class _Checks:
    """Each check returns what it found, or raises `_Advice` or `Failure`."""

    folder: Path
    flags: Mapping[str, Any]
    settings: Settings

    async def check_settings(self) -> str:
        trusted = trust.is_trusted(self.folder)
        self.settings = load_settings(self.folder, self.flags, trusted=trusted)
        read_hooks(self.folder, trusted=trust.may_run_hooks(self.folder))
        ignored = trust.open_requests(self.folder)
        if ignored:
            raise _Advice("\n".join(["Ignored until you run `benthic trust`:", *ignored]))
        files = [path for path in (home() / "config.toml", self.folder / PROJECT_FILE) if path.exists()]
        return ", ".join(map(str, files)) or f"the defaults; yours go in {home() / 'config.toml'}"

    async def check_model(self) -> str:
        base_url = self.settings.base_url
        spec = models.choose(self.settings.model, base_url)
        model = models.make_model(spec, base_url, models.ModelOptions.of(self.settings))
        await _try_model(model, spec, base_url)
        return f"{spec} answers" + (f" at {base_url}" if base_url else "")

    async def check_learning(self) -> str:
        from benthic.cli.session.learning import configured_engine, make_reviewer, open_learning, project_of

        settings = self.settings
        if not settings.learning:
            return "off"
        if settings.review_model:
            try:
                reviewer = make_reviewer(settings.review_model, settings)
                await _try_model(reviewer, settings.review_model, settings.base_url)
            except Failure as failure:
                raise Failure(f"The review_model {settings.review_model} fails: {failure}") from None
        engine = configured_engine(settings)
        if engine is not None:
            try:
                await asyncio.to_thread(engine.recall, "default", "Is the engine there?")
            except Exception as error:
                raise Failure(f"The memory_engine {settings.memory_engine} fails: {error}") from None
        with open_learning(settings, with_engine=False) as learning:
            errors = learning.of().review_errors()
        if errors:
            raise _Advice(f"The last review failed: {errors[0]}\n`benthic memory review` tries again.")
        return f"this folder is the project {project_of(self.folder, settings)}"

    async def check_sandbox(self) -> str:
        kind = self.settings.sandbox
        if kind == "none":
            found = ", ".join(name for name in ("bwrap", "docker", "podman") if shutil.which(name))
            raise _Advice(f"None: commands run as you. Installed for --sandbox: {found or 'nothing'}")
        async with AsyncExitStack() as stack:
            ran = await Project.open(self.folder, self.settings, stack).backend.aexecute("true")
        if ran.exit_code != 0:
            raise Failure(f"{kind} can't run a command: {ran.output.strip()}")
        return f"{kind} runs commands"

    async def check_ripgrep(self) -> str:
        found = shutil.which("rg")
        if found:
            return found
        raise _Advice(
            'Not found, so grep is slower. Install ripgrep, or in the clone: pip install ".[ripgrep]"'
        )

    async def check_storage(self) -> str:
        tempfile.TemporaryFile(dir=home()).close()
        async with threads.checkpointer():
            pass
        for folder in (home(), home() / "journal", memory_folder()):
            for path in sorted(folder.glob("*.sqlite")):
                _check_database(path)
        thread_count, free = count(len(threads.recent()), "thread"), shutil.disk_usage(home()).free
        return f"{home()}: {thread_count}, {free / 1e9:.1f} GB free"

    async def check_mcp(self) -> str:
        servers = Servers(self.folder)
        servers.read(trusted=trust.is_trusted(self.folder))
        try:
            await servers.start()
            states = servers.states()
        finally:
            await servers.close()
        text = "\n".join(f"{name}: {state}" for name, state in states.items())
        if not all(state.startswith(("connected", "disabled")) for state in states.values()):
            raise _Advice(text)
        return text or "no server is configured"
