"""Rules for what may be read and written. The file tools obey them, and so do bubblewrap's mounts."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from benthic.text.glob import MAX_ALTERNATIVES
from benthic.text.paths import canonical, within

FilesystemOperation = Literal["read", "write"]
Mode = Literal["allow", "interrupt", "deny"]  # from the most lenient


@dataclass
class FilesystemPermission:
    """Allows, denies or asks about `operations` on the paths that match any of the globs in `paths`.

    The first rule that matches decides. With none, the operation is allowed.
    """

    operations: list[FilesystemOperation]
    paths: list[str]
    mode: Literal["allow", "deny", "interrupt"] = "allow"

    def __post_init__(self) -> None:
        # A misspelt rule would protect nothing, and say nothing.
        if isinstance(self.operations, str) or set(self.operations) - set(get_args(FilesystemOperation)):
            raise ValueError(
                f"Permission operations must be a list of 'read' and 'write': {self.operations!r}"
            )
        if self.mode not in get_args(Mode):
            raise ValueError(f"Permission mode must be 'allow', 'deny' or 'interrupt': {self.mode!r}")
        if isinstance(self.paths, str):
            raise ValueError(f"Permission paths must be a list, such as [{self.paths!r}]")
        for path in self.paths:
            parts = path.replace("\\", "/").split("/")
            if not path.startswith("/"):
                raise ValueError(f"Permission path must start with '/': {path!r}")
            if ".." in parts:
                raise ValueError(f"Permission path must not contain '..': {path!r}")
            if "~" in parts:
                raise NotImplementedError(f"Permission path must not contain '~': {path!r}")


def rule_spelling(path: str) -> str:
    return posixpath.normpath("/" + canonical(path).lstrip("/"))


class Pattern:
    """One glob of a rule, with no alternatives in it."""

    def __init__(self, written: str, glob: str, rule: FilesystemPermission) -> None:
        from wcmatch import glob as wc

        flags = wc.GLOBSTAR | wc.DOTGLOB | wc.FORCEUNIX
        self.written, self.mode, self.operations = written, rule.mode, rule.operations
        # `/secret/` can only mean the folder, and a rule on a folder's name alone would guard nothing in it.
        glob = rule_spelling(glob + "**" if glob.endswith("/") and glob != "/" else glob)
        self._names = glob.split("/")[1:]
        self._whole = wc.compile(glob, flags=flags)
        self._parts = [wc.compile(name, flags=flags) for name in self._names]
        wild = (place for place, name in enumerate(self._names) if wc.is_magic(name, flags=flags))
        self.anchor = "/" + "/".join(self._names[: next(wild, None)])
        # `/app/[id]/**` is also the plain name of a folder.
        self._literal = glob.removesuffix("/**")
        self.subtree = glob.endswith("/**")
        # The one file or folder that it names, unless it has other wildcards than a final `/**`.
        self.plain_path = self.anchor if self.anchor == (self._literal or "/") else None

    def matches(self, path: str) -> bool:
        if path == self._literal or (self.subtree and within(path, self._literal)):
            return True
        return bool(self._whole.match(path) or (self.subtree and self._whole.match(path + "/")))

    def covers(self, folder: str) -> bool:
        """Whether it matches everything in the folder."""
        return self.subtree and self.matches(folder)

    def reaches_into(self, folder: str) -> bool:
        """Whether it could match something in the folder."""
        names = [name for name in folder.split("/") if name]
        for name, mine, part in zip(names, self._names, self._parts, strict=False):
            if mine == "**":
                return True
            if name != mine and not part.match(name):
                return False
        return len(self._names) > len(names)


class Rules:
    """An agent's permissions. Their globs are compiled when first needed."""

    def __init__(self, permissions: Sequence[FilesystemPermission]) -> None:
        self._permissions = permissions

    def restrict(self, operation: FilesystemOperation) -> bool:
        return any(rule.mode != "allow" and operation in rule.operations for rule in self._permissions)

    @cached_property
    def patterns(self) -> list[Pattern]:
        import bracex

        return [
            Pattern(path, glob, rule)
            for rule in self._permissions
            for path in rule.paths
            for glob in bracex.expand(path, keep_escapes=True, limit=MAX_ALTERNATIVES)
        ]
