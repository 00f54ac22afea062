"""The command's `Learning`: which project a folder is, what the settings ask for, and the review at exit."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from benthic.cli.common import Failure, home, memory_folder, short_path, warn
from benthic.cli.session import git, models
from benthic.cli.settings import Settings
from benthic.memory import Learning, LocalModels, Refused, engines

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_ADAPTERS = {"hindsight": "HindsightEngine", "honcho": "HonchoEngine", "openviking": "OpenVikingEngine"}
_KEY_VARIABLE = "BENTHIC_MEMORY_ENGINE_KEY"
# Such as git@host:team/shop.git, or https://name:token@host:8443/team/shop.
_REMOTE = re.compile(r"(?:[\w+]+://)?(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+/|[:/])/?(?P<path>.+?)(?:\.git)?/?")


def open_learning(
    settings: Settings, *, with_engine: bool = True, with_models: bool = True, **options: Any
) -> Learning:
    """The command's memory as the settings describe it. `options` are more arguments for `Learning`."""
    if with_engine and "engine" not in options:
        options["engine"] = configured_engine(settings)
    if with_models and settings.memory_embeddings:
        try:
            options["models"] = LocalModels()
        except ImportError as error:
            raise Failure(f"memory_embeddings is on, but {error}", 2) from None
    return Learning(
        memory_folder(),
        write_approval="queue" if settings.memory_approval else False,
        user_chars=settings.user_chars,
        memory_chars=settings.memory_chars,
        **options,
    )


def start_learning(settings: Settings, folder: Path, **options: Any) -> Learning:
    """The `Learning` of a conversation in `folder`. It warns if the last review failed."""
    try:
        learning = open_learning(settings, project=project_of(folder, settings), **options)
        errors = learning.of().review_errors()
    except sqlite3.DatabaseError as error:
        raise Failure(f"{error}\nTo work without memory meanwhile, pass --no-learning.") from None
    if errors:
        warn(
            f"The last review of what to remember failed: {errors[0]}\n"
            "`benthic doctor` tries the review model, and `benthic memory review` tries again."
        )
    return learning


def finish_learning(learning: Learning, settings: Settings) -> None:
    """Close `learning`, leaving its reviews to a process of their own so that nobody waits for them."""
    waiting = learning.unfinished
    learning.close()
    if not waiting:
        return
    # -P keeps the project's own modules out of the import path.
    command = [sys.executable, "-P", "-m", "benthic", "memory", "review"]
    command += [
        f"--model={settings.review_model or settings.model or ''}",
        f"--openai-api={settings.openai_api}",
    ]
    command.append(f"--profile={review_profile(settings)}")
    if not settings.base_url:
        command.append("--base-url=")  # or one from a settings file would count
    # A URL can hold a password, and anyone can read a command line.
    environment = {**os.environ, "BENTHIC_HOME": str(home()), "BENTHIC_BASE_URL": settings.base_url or ""}
    nowhere = subprocess.DEVNULL
    subprocess.Popen(
        command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment, start_new_session=True
    )
    if sys.stderr.isatty():
        print("Reviewing what to remember, in the background. --no-learning turns this off.", file=sys.stderr)


def make_reviewer(spec: str, settings: Settings) -> "BaseChatModel":
    """The client for reviews. It gets neither the window nor the effort that is set for the agent's."""
    return models.make_model(spec, settings.base_url, models.ModelOptions(openai_api=settings.openai_api))


def review_profile(settings: Settings) -> str:
    """The `profile` setting describes the agent's model, so it doesn't hold for a `review_model`."""
    if settings.review_model:
        return "auto"
    return "standard" if settings.profile == "gpt" else settings.profile


def project_of(folder: Path, settings: Settings) -> str:
    """The name under which a folder's notes, skills and conversations are kept.

    It is the repository's `origin`, so that every clone and worktree on any machine is one project. Without
    one, it is the path of the repository, or else of the folder. What was learned under the path
    moves to the `origin` once there is one.
    """
    if settings.memory_project:
        return settings.memory_project
    root = git.main_worktree(folder)
    by_path = os.fsencode(short_path(root or folder)).decode(errors="backslashreplace")[-200:]
    origin = git.origin(root) if root else ""
    remote = _REMOTE.fullmatch(origin)
    if remote is None or origin.startswith((".", "file:")):
        return by_path
    by_origin = f"{remote['host'].lower()}/{remote['path']}"[-200:]
    if memory_folder().exists():
        with Learning(memory_folder(), memory_chars=settings.memory_chars) as learning:
            memory = learning.of()
            if by_path in memory.projects():
                try:
                    memory.rename_project(by_path, by_origin)
                except Refused as refusal:
                    warn(f"What was learned under the name {by_path} stays there for now. {refusal}")
    return by_origin


def configured_engine(settings: Settings) -> Any:
    """The engine that the settings name, or None."""
    name, url = settings.memory_engine, settings.memory_engine_url
    if not name:
        return None
    if ":" in name:
        # Never the current folder: a cloned project could hold a module of that name.
        return load_engine(name, home())
    if name not in _ADAPTERS:
        raise Failure(f"memory_engine can't be {name!r}: use {', '.join(_ADAPTERS)}, or MODULE:NAME.", 2)
    if not url:
        raise Failure(f"memory_engine is {name!r}, so memory_engine_url must be its address.", 2)
    try:
        return getattr(engines, _ADAPTERS[name])(url, api_key=os.environ.get(_KEY_VARIABLE) or None)
    except (ImportError, ValueError) as error:
        raise Failure(f"Can't use the memory engine {name}: {error}", 2) from None


def load_engine(name: str, folder: Path) -> Any:
    """The engine at `module:name`, or what a function there returns. The module may be in `folder`."""
    sys.path.insert(0, str(folder))
    try:
        found = resolve_name(name)
        engine = found() if callable(found) else found
    except Exception as error:
        raise Failure(f"Can't load the engine {name}: {error}") from None
    if not isinstance(engine, engines.Engine):
        raise Failure(f"{name} is no engine: it needs the methods store, recall and forget.")
    return engine
