"""What a session's agent reaches beyond the project's files: jobs, the web, many tools, other folders."""

import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from benthic.backends import BubblewrapSandbox, DockerSandbox
from benthic.cli.common import Failure, safe, warn
from benthic.cli.session.auto import AutoSandbox
from benthic.cli.session.hosts import FETCH_URL, Hosts
from benthic.cli.session.policy import Policy
from benthic.cli.session.saved_keys import holds_keys, keys_file
from benthic.cli.settings import Settings
from benthic.middleware import JobsMiddleware, ToolSearchMiddleware

# Past either, MCP tools are searched for and no longer listed.
_MANY_TOOLS, _MANY_TOKENS = 30, 10_000


def equip(policy: Policy, settings: Settings, stack: AsyncExitStack) -> None:
    """Give the policy its hosts and auto mode's sandbox, which `stack` closes."""
    is_cut_off = settings.sandbox != "none" and not settings.sandbox_network
    policy.hosts = Hosts.listed(settings.allow_hosts, only_allowed=is_cut_off)
    policy.sandbox = AutoSandbox(
        policy.folder, settings.sandbox_image if settings.sandbox == "docker" else None
    )
    stack.callback(policy.sandbox.close)


def with_fetch_url(tools: Sequence[BaseTool], policy: Policy) -> list[BaseTool]:
    if any(tool.name == FETCH_URL for tool in tools):
        return list(tools)
    return [policy.hosts.tool(), *tools]


def tool_search(tools: Sequence[BaseTool]) -> list[Any]:
    """The middleware that hides the tools if they are many."""
    if not tools or any(tool.name in ("tool_search", "call_tool") for tool in tools):
        return []
    return [ToolSearchMiddleware(min_tokens=1 if len(tools) > _MANY_TOOLS else _MANY_TOKENS)]


def new_jobs() -> JobsMiddleware:
    """A server that an earlier turn started lasts until the session ends, whatever turn is stopped."""
    return JobsMiddleware(timeout=None, cancel_ends_all=False)


def end_jobs(jobs: JobsMiddleware) -> None:
    """End the jobs that still run, and say so."""
    running = [job for job in jobs.jobs(None) if job.status == "running"]
    jobs.close()
    for job in running:
        command = " ".join(job.command.split())[:100]
        print(safe(f"Stopped {job.id}, since jobs end with Benthic: {command}"), file=sys.stderr)


def checked_folder(name: str, project: Path) -> Path:
    """The real path of a folder to add. Raises Failure if it can't be added."""
    folder = Path(os.path.realpath(project / os.path.expanduser(name)))
    if not os.path.isdir(folder):
        raise Failure(f"Can't add {name}: there is no such folder.", 2)
    if Path.home().resolve().is_relative_to(folder) or folder == folder.parent:
        raise Failure(f"Can't add {name}: it holds your home folder, and so your keys. Add a smaller one.", 2)
    if holds_keys(folder):
        raise Failure(f"Can't add {name}: it holds your saved keys, in {keys_file()}. Add a smaller one.", 2)
    return folder


def folders_to_add(names: Sequence[str], from_flags: Sequence[str], project: Path) -> list[str]:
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


def add_folder(name: str, backend: object, policy: Policy) -> Path:
    """Add a folder in mid-session. Raises Failure if it can't be added."""
    assert policy.paths is not None
    folder = checked_folder(name, policy.folder)
    if any(map(folder.is_relative_to, policy.folders)):
        raise Failure(f"The agent can already work in {folder}.")
    if isinstance(backend, DockerSandbox):
        raise Failure("A running container can't take another folder. Start Benthic again with --add-dir.")
    if isinstance(backend, BubblewrapSandbox):
        backend._add_folder(folder)
    policy.paths.added.append(str(folder))
    return folder
