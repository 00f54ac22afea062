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

from benthic.cli import settings as _settings
from benthic.cli.chat import describe as _describe
from benthic.cli.chat.terminal import console
from benthic.cli.common import Failure, home, safe
from benthic.cli.session import mcp as _mcp
from benthic.cli.session import models as _models
from benthic.cli.session import threads as _threads
from benthic.cli.session import trust as _trust
from benthic.cli.session.project import Project

_MODEL_SECONDS = 60


class _Advice(Exception):
    """Something worth knowing that stops no run."""


async def doctor(flags: Mapping[str, Any]) -> int:
    checks = _Checks(Path.cwd(), flags, _settings.Settings())
    names = ("settings", "model", "sandbox", "ripgrep", "storage", "mcp")
    return int(not all([await _report(name, getattr(checks, f"check_{name}")) for name in names]))


async def _report(name: str, check: Callable[[], Awaitable[str]]) -> bool:
    try:
        mark, style, said = "ok", "green", await check()
    except _Advice as advice:
        mark, style, said = "note", "yellow", str(advice)
    except (Failure, OSError, sqlite3.Error) as error:
        mark, style, said = "FAIL", "red", str(error)
    said = safe(said).replace("\n", "\n" + " " * 15)
    console().print(Text.assemble((f"{mark:5}", style), (f"{name:10}", "bold"), said), soft_wrap=True)
    return mark != "FAIL"


@dataclass
class _Checks:
    folder: Path
    flags: Mapping[str, Any]
    settings: _settings.Settings

    async def check_settings(self) -> str:
        trusted = _trust.is_trusted(self.folder)
        self.settings = _settings.load(self.folder, self.flags, trusted=trusted)
        if not trusted and (ignored := _trust.requests(self.folder)):
            raise _Advice("\n".join(["Ignored until you run `benthic trust`:", *ignored]))
        files = [
            path for path in (home() / "config.toml", self.folder / _settings.PROJECT_FILE) if path.exists()
        ]
        return ", ".join(map(str, files)) or f"the defaults; yours go in {home() / 'config.toml'}"

    async def check_model(self) -> str:
        base_url = self.settings.base_url
        spec = _models.choose(self.settings.model, base_url)
        model = _models.make_model(spec, base_url, _models.ModelOptions.of(self.settings))
        if self.settings.review_model:
            _models.make_model(self.settings.review_model, base_url)
        try:
            await asyncio.wait_for(model.ainvoke("Reply with the word OK."), _MODEL_SECONDS)
        except TimeoutError:
            raise Failure(f"{spec} gave no answer in {_MODEL_SECONDS} s.") from None
        except Exception as error:
            raise Failure(_models.explain(error, spec, base_url)) from None
        return f"{spec} answers" + (f" at {base_url}" if base_url else "")

    async def check_sandbox(self) -> str:
        if (kind := self.settings.sandbox) == "none":
            found = ", ".join(name for name in ("bwrap", "docker", "podman") if shutil.which(name))
            raise _Advice(f"None: commands run as you. Installed for --sandbox: {found or 'nothing'}")
        async with AsyncExitStack() as stack:
            ran = await Project.open(self.folder, self.settings, stack).backend.aexecute("true")
        if ran.exit_code != 0:
            raise Failure(f"{kind} can't run a command: {ran.output.strip()}")
        return f"{kind} runs commands"

    async def check_ripgrep(self) -> str:
        if found := shutil.which("rg"):
            return found
        raise _Advice("Not found, so grep is slower: pip install 'benthic[ripgrep]'")

    async def check_storage(self) -> str:
        tempfile.TemporaryFile(dir=home()).close()
        async with _threads.checkpointer():
            pass
        for path in sorted(home().glob("*.sqlite")):
            with closing(sqlite3.connect(path)) as database:
                if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise Failure(f"{path} is damaged: {verdict}")
        threads, free = _describe.count(len(_threads.recent()), "thread"), shutil.disk_usage(home()).free
        return f"{home()}: {threads}, {free / 1e9:.1f} GB free"

    async def check_mcp(self) -> str:
        servers = _mcp.configured(self.folder, trusted=_trust.is_trusted(self.folder))
        async with AsyncExitStack() as stack:
            tools = {
                name: await _mcp.connect({name: each}, self.folder, stack) for name, each in servers.items()
            }
        said = ", ".join(f"{name}: {_describe.count(len(found), 'tool')}" for name, found in tools.items())
        if not all(tools.values()):
            raise _Advice(said)
        return said or "no server is configured"
