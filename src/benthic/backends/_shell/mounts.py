"""What a sandbox shows and where, and how an agent's permissions narrow that for a command."""

import csv
import io
import os
import posixpath
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal

from benthic._backend_core.rules import FilesystemOperation, FilesystemPermission, Pattern
from benthic.text.paths import ancestors, within

_MAX_LINKS = 40


@dataclass(frozen=True)
class Mount:
    """`source` on this machine appears at `target`. With no source, the sandbox makes its own.

    Attributes:
        access: What commands may do there.
        is_system: Whether programs need it in order to start.
        is_nested: Whether the source lies where a command could swap it for a link.
    """

    target: str
    source: str | None
    access: Literal["write", "read", "none"] = "read"
    is_system: bool = False
    is_nested: bool = False


def enclosing(mounts: Sequence[Mount], path: str) -> Mount | None:
    """The innermost mount that holds `path`. Of two at one place, the later."""
    holding = [mount for mount in reversed(mounts) if within(path, mount.target)]
    return max(holding, key=lambda mount: len(mount.target), default=None)


def write_denial(path: str) -> Pattern:
    """For a `Restriction`, a rule against writing to one file or folder. No character in it is a wildcard."""
    pattern = Pattern(path, "/**", FilesystemPermission(["write"], ["/**"], "deny"))
    pattern.anchor = pattern.plain_path = path
    return pattern


@dataclass(frozen=True)
class _Rule:
    """A pattern that names one file or folder, with that name as the sandbox has it."""

    path: str
    pattern: Pattern


class Restriction:
    """An agent's rules, as they apply to a sandbox's mounts and to its files at this moment.

    Attributes:
        unenforced: Why a rule doesn't hold for commands as it does for the file tools, by the rule's path.
    """

    def __init__(self, mounts: Sequence[Mount], patterns: Sequence[Pattern]) -> None:
        self._mounts = mounts
        self._rules: list[_Rule] = []
        self.unenforced: dict[str, str] = {}
        for place, pattern in enumerate(patterns):
            if not self._is_visible(pattern):
                continue
            if pattern.mode == "interrupt":
                self.unenforced[pattern.written] = "a command can't pause for approval"
            if pattern.plain_path is None:
                if any(later.mode == "deny" for later in patterns[place:]):
                    self.unenforced.setdefault(pattern.written, "a mount can't match a wildcard")
            elif pattern.mode == "deny":
                self._add_denial(pattern.plain_path, pattern)
            else:
                self._add_exception(pattern.plain_path, pattern)

    def missing(self) -> list[str]:
        """The paths that must exist for a mount to go there, and that a command could otherwise create."""
        paths = []
        for path in sorted({rule.path for rule in self._rules}):
            mount, host = enclosing(self._mounts, path), self.host_path(path)
            if mount is None or mount.access != "write" or host is None or os.path.lexists(host):
                continue
            if self._denies("write", path) != self._denies("write", posixpath.dirname(path)):
                paths += [each for each in (*ancestors(path), path) if within(each, mount.target)]
        return [str(self.host_path(path)) for path in paths]

    def mounts(self) -> list[Mount]:
        """The sandbox's mounts with their access narrowed, and one more wherever the rules change it."""
        mounts = [self._narrowed(mount) for mount in self._mounts]
        for path in sorted({rule.path for rule in self._rules} - {mount.target for mount in mounts}):
            origin, host = enclosing(self._mounts, path), self.host_path(path)
            if origin is None or host is None:
                continue
            mount = self._narrowed(Mount(path, host, origin.access, is_nested=not origin.is_system))
            if mount.access == (enclosing(mounts, path) or origin).access:
                continue
            # A mount point can't be renamed. Any other folder could be, and would take the file with it.
            for folder in ancestors(path):
                outer = enclosing(mounts, folder)
                source = self.host_path(folder) or ""
                if outer and outer.access == "write" and outer.target != folder and os.path.exists(source):
                    mounts.append(Mount(folder, source, "write", is_nested=True))
            if os.path.exists(host):
                mounts.append(mount)
        return mounts

    def host_path(self, path: str) -> str | None:
        mount = enclosing(self._mounts, path)
        if mount is None or mount.source is None:
            return None
        return mount.source + path.removeprefix(mount.target)

    def _add_denial(self, path: str, pattern: Pattern) -> None:
        for mount in self._mounts:
            if mount.source is None and mount.is_system:
                is_reached = within(path, mount.target) or within(mount.target, path)
            else:
                is_reached = mount.is_system and within(mount.target, path)
            if is_reached and "read" in pattern.operations:
                self.unenforced[pattern.written] = "the system's own files stay readable"
        decomposed = unicodedata.normalize("NFD", path)
        if decomposed != path and os.path.lexists(self.host_path(decomposed) or ""):
            path = decomposed
        real = self._resolved(path)
        if real == path:
            self._rules.append(_Rule(path, pattern))
            return
        self.unenforced[pattern.written] = "it leads through a link, which a command could replace"
        if real is not None:  # first, since a file is judged by the strictest of its names
            self._rules.insert(0, _Rule(real, pattern))

    def _add_exception(self, path: str, pattern: Pattern) -> None:
        """Allow a file or a whole folder. Never through a link, which a command could have made."""
        if self._resolved(path) == path and (pattern.subtree or os.path.isfile(self.host_path(path) or "")):
            self._rules.append(_Rule(path, pattern))

    def _is_visible(self, pattern: Pattern) -> bool:
        """Whether the pattern could match anything in the sandbox."""
        targets = [mount.target for mount in self._mounts]
        return any(within(pattern.anchor, target) or within(target, pattern.anchor) for target in targets)

    def _narrowed(self, mount: Mount) -> Mount:
        if mount.is_system or mount.source is None:
            return mount
        if self._denies("read", mount.target):
            return replace(mount, access="none")
        if self._denies("write", mount.target):
            return replace(mount, access="read")
        return mount

    def _denies(self, operation: FilesystemOperation, path: str) -> bool:
        for rule in self._rules:
            if operation in rule.pattern.operations and within(path, rule.path):
                return rule.pattern.mode == "deny"
        return False

    def _resolved(self, path: str) -> str | None:
        """The path with its links followed as the sandbox would follow them. None for a loop."""
        real, names, links = "/", path.split("/"), 0
        while names:
            folder, real = real, posixpath.normpath(posixpath.join(real, names.pop(0)))
            host = self.host_path(real)
            if host is None or not os.path.islink(host):
                continue
            links += 1
            if links > _MAX_LINKS:
                return None
            target = os.readlink(host)
            real, names = "/" if target.startswith("/") else folder, [*target.split("/"), *names]
        return real


def bind_options(source: str, target: str, *, read_only: bool = False) -> list[str]:
    """A container's options for a mount. Both engines read `--mount` as CSV, so a comma needs quotes."""
    fields = ["type=bind", f"source={source}", f"target={target}"]
    if read_only:
        fields.append("readonly")
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return ["--mount", line.getvalue().removesuffix("\r\n")]


def open_exactly(path: str, stack: ExitStack) -> int:
    """A descriptor, which `stack` closes, for what is at a real path. Raises OSError if a link is on the way.

    Between our look at a path and bubblewrap's, a running command could make it a link out of the sandbox.
    """
    descriptor = os.open(path, os.O_PATH)
    stack.callback(os.close, descriptor)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise OSError(f"{path} changed while the command was starting")
    return descriptor


class Placeholders:
    """Empty folders that stand where a denied path doesn't exist yet, for as long as any command runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._made = ExitStack()

    @contextmanager
    def standing(self, restriction: Restriction) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            with self._lock:
                for path in restriction.missing():
                    self._make(path)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:  # removing one sooner would lift the mount on it in another command
                    self._made.close()

    def _make(self, path: str) -> None:
        folder, name = os.path.split(path)
        if os.path.lexists(path) or not os.path.isdir(folder):  # a file that is in the way stays there
            return
        parent = open_exactly(folder, self._made)
        os.mkdir(name, dir_fd=parent)
        self._made.callback(_remove_if_empty, name, parent)


def _remove_if_empty(name: str, parent: int) -> None:
    with suppress(OSError):
        os.rmdir(name, dir_fd=parent)
