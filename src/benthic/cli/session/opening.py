"""From a folder and the flags to a `Session`, and closing all that it has started."""

import asyncio
import sqlite3
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from benthic import Journal
from benthic.cli.common import Failure, home, safe, warn
from benthic.cli.session import git, mcp, threads, trust
from benthic.cli.session.approvals.allowed_commands import AllowedCommands, prefix_words
from benthic.cli.session.approvals.auto import AutoSandbox
from benthic.cli.session.approvals.hosts import Hosts
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.learning import finish_learning, make_reviewer, review_profile, start_learning
from benthic.cli.session.mcp_servers import Servers
from benthic.cli.session.project import Project, checked_folder
from benthic.cli.session.session import Session
from benthic.cli.settings import PROJECT_FILE, Settings, load_settings
from benthic.middleware import JobsMiddleware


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
        _warn_of_files_above(folder)
    _check_prefixes(settings.allow_commands, flags.get("allow_commands", ()))
    settings = replace(settings, add_dir=_folders_to_add(settings.add_dir, flags.get("add_dir", ()), folder))
    async with AsyncExitStack() as stack:
        project = Project.open(folder, settings, stack)
        session = Session(
            project=project,
            settings=settings,
            policy=_make_policy(project, settings, stack),
            thread_id=thread_id or threads.new_id(),
            checkpointer=await stack.enter_async_context(threads.checkpointer()),
            journal=Journal(home() / "journal", commands=True, exclude=[home()]),
            trusted=trusted,
            model=model,
            attachments=list(flags.get("attachments", ())),
        )
        stack.callback(_end_jobs, session.jobs)
        if not offline:
            await _prepare_for_turns(session, servers or {}, stack)
        yield session


def _warn_of_files_above(folder: Path) -> None:
    """Settings and servers count only in their own folder, which someone who trusts them may not expect."""
    for above in filter(trust.is_trusted, git.folders_from_top(folder)[:-1]):
        for name in (PROJECT_FILE, mcp.PROJECT_FILE):
            if (above / name).is_file() and not (folder / name).is_file():
                warn(f"{above / name} doesn't apply in a subfolder. To use it, start Benthic in {above}.")


def _make_policy(project: Project, settings: Settings, stack: AsyncExitStack) -> Policy:
    """The policy that the settings describe. `stack` closes auto mode's sandbox."""
    has_no_network = settings.sandbox != "none" and not settings.sandbox_network
    hosts = Hosts.listed(settings.allow_hosts, only_allowed=has_no_network)
    sandbox = AutoSandbox(project.folder, settings.sandbox_image if settings.sandbox == "docker" else None)
    stack.callback(sandbox.close)
    return Policy(
        project.folder,
        settings.mode,
        tools=set(settings.allow_tools),
        commands=AllowedCommands(list(settings.allow_commands)),
        paths=project.paths,
        hosts=hosts,
        sandbox=sandbox,
    )


async def _prepare_for_turns(
    session: Session, servers: Mapping[str, mcp.Server], stack: AsyncExitStack
) -> None:
    """Enter the mode, and start the hooks, the model, learning and the MCP servers."""
    settings = session.settings
    await asyncio.to_thread(session.policy.enter, settings.mode)
    session.hooks.open()
    await asyncio.to_thread(_prune_daily, session.journal, settings.undo_days)
    if session.model is None:
        await asyncio.to_thread(session.use_model, settings.model, settings.base_url)
    # A small model's reviews would fill the memory with junk, and hold up its server.
    learning_was_asked_for = settings.review_model or "learning" in settings.explicit
    if settings.learning and (learning_was_asked_for or not session.small):
        _start_learning(session, stack)
    session.servers = Servers(session.project.folder, servers)
    stack.push_async_callback(session.servers.close)
    session.servers.read(trusted=session.trusted)
    await session.servers.start()
    session.servers.warn_of_failures()
    session.take_mcp_tools()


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
    reviewer = make_reviewer(settings.review_model, settings) if settings.review_model else None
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
        if session.review_on_close:
            finish_learning(learning, session.settings)
        else:
            learning.close()


def _folders_to_add(names: Sequence[str], from_flags: Sequence[str], project: Path) -> list[str]:
    """The settings' folders that the project doesn't hold. A flag's must exist; another's may have gone."""
    folders = []
    for name in names:
        try:
            folders.append(checked_folder(name, project))
        except Failure as error:
            if name in from_flags:
                raise
            warn(f"Ignored in add_dir: {error}")
    return [str(folder) for folder in dict.fromkeys(folders) if not folder.is_relative_to(project)]


def _end_jobs(jobs: JobsMiddleware) -> None:
    """End the jobs that still run, and say so."""
    running = [job for job in jobs.jobs(None) if job.status == "running"]
    jobs.close()
    for job in running:
        command = " ".join(job.command.split())[:100]
        print(safe(f"Stopped {job.id}, since jobs end with Benthic: {command}"), file=sys.stderr)
