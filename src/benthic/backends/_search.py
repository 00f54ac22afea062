"""`glob` and `grep` over any `Storage`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from benthic.backends._storage import Storage
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo, GlobResult, GrepMatch, GrepResult
from benthic.text import encodings, lines, paths
from benthic.text.glob import MAX_ALTERNATIVES, Glob
from benthic.text.grep import BINARY_SUFFIXES, Hit, Query
from benthic.text.ignore import Ignore


class Searchable(Storage):
    """The searches, in steps that a place may speed up. A step raises TimeoutError when time is spent."""

    search_timeout: float = DEFAULT_GREP_TIMEOUT
    max_glob_alternatives: int = MAX_ALTERNATIVES

    def _matching(
        self, folder: str, glob: Glob, deadline: float, unreadable: list[str]
    ) -> Iterable[FileInfo]:
        """The files under `folder` that match."""
        for info in self._scan(folder):
            if time.monotonic() > deadline:
                raise TimeoutError
            if glob.matches(info["path"][len(folder) :]):
                yield info

    def _searched(self, folder: str, query: Query, glob: Glob | None) -> Iterable[str]:
        """The files under `folder` that a grep covers, in path order."""
        return self._unignored(folder, [info["path"] for info in self._scan(folder)], query, glob)

    def _candidates(self, files: Iterable[str], query: Query) -> Iterable[str]:
        """Drop, if it is cheap to, the files that hold none of `query.needles`. Keeps their order."""
        return files

    def _hits(self, path: str, query: Query) -> Iterable[Hit]:
        """The matching lines of one file."""
        blob = self._get(path)
        return [] if blob is None else hits_in(blob.data, query)

    def _unignored(self, folder: str, files: list[str], query: Query, glob: Glob | None) -> Iterator[str]:
        """Those of `files` that a grep covers. `files` must include the `.gitignore` files under `folder`."""
        present = set(files)

        @cache
        def rules(here: str) -> Ignore | None:
            """None if the folder `here` is itself left out."""
            if here == folder:
                return self._rules_at(folder)
            above = paths.as_folder(paths.parent(here))
            outer, name = rules(above), here[len(above) :]
            if outer is None or name == ".git/" or outer.skips(above, name):
                return None
            return outer.extended(here, self._gitignore(here)) if here + ".gitignore" in present else outer

        for path in sorted(files):
            here, name = path[: path.rindex("/") + 1], path.rpartition("/")[2]
            if encodings.suffix(name) in BINARY_SUFFIXES or (glob and not glob.matches(path[len(folder) :])):
                continue
            if query.include_ignored or ((found := rules(here)) is not None and not found.skips(here, name)):
                yield path

    def _rules_at(self, folder: str, top: str = "/") -> Ignore:
        """The rules in force in `folder`. Asking for an ignored folder by name lifts the rules above it."""
        rules, above = Ignore(), ""
        for here in ["/", *(name + "/" for name in paths.ancestors(folder))]:
            if above and rules.skips(above, here[len(above) :]):
                rules = Ignore()
            if here == folder or here.startswith(top):
                rules = rules.extended(here, self._gitignore(here))
            above = here
        return rules

    def _gitignore(self, folder: str) -> bytes | None:
        with suppress(OSError):
            if blob := self._get(folder + ".gitignore"):
                return blob.data
        return None

    def _glob(self, folder: str, glob: Glob) -> GlobResult:
        found: list[FileInfo] = []
        unreadable: list[str] = []
        result = GlobResult()
        try:
            found.extend(self._matching(folder, glob, time.monotonic() + self.search_timeout, unreadable))
            result.truncation_reason = "unreadable" if unreadable else None
        except TimeoutError:
            result.truncation_reason = "budget"
        result.matches, result.truncated = listing(self._describe(found)), bool(result.truncation_reason)
        return result

    def _grep(
        self, path: str, is_file: bool, query: Query, glob: Glob | None, limit: int | None
    ) -> GrepResult:
        matches: list[GrepMatch] = []
        try:
            if is_file:
                files: Iterable[str] = [path] if not glob or glob.matches(path.rpartition("/")[2]) else []
            else:
                files = self._candidates(self._searched(paths.as_folder(path), query, glob), query)
            for file in files:
                query.seconds_left()
                try:
                    for hit in self._hits(file, query):
                        if limit is not None and len(matches) >= limit:
                            return grep_result(matches, query, truncated=True)
                        matches.append(as_match(file, hit, query))
                except TimeoutError:
                    raise
                except OSError:
                    if is_file:
                        raise
                    query.unreadable.append(file)
        except TimeoutError:
            return timed_out(matches, query, self.search_timeout)
        if is_file and query.met_binary:
            return GrepResult(matches=[], note="This is a binary file, which is not searched.")
        return grep_result(matches, query)


def hits_in(data: bytes, query: Query) -> Iterable[Hit]:
    if not query.may_match(data):
        return ()
    if encodings.is_binary(data):
        query.met_binary = True
        return ()
    return query.search([lines.unify(encodings.decode(data).text)])


def as_match(path: str, hit: Hit, query: Query) -> GrepMatch:
    match: GrepMatch = {"path": paths.printable(path), "line": hit.line, "text": hit.text}
    if query.context_lines:
        match["context_before"] = [{"line": line, "text": text} for line, text in hit.before]
        match["context_after"] = [{"line": line, "text": text} for line, text in hit.after]
    return match


def grep_result(matches: list[GrepMatch], query: Query, *, truncated: bool = False) -> GrepResult:
    notes = ["Long lines are cut to the part around the match."] if query.shortened else []
    if query.unreadable:
        notes.append(
            f"{len(query.unreadable)} files or folders were unreadable or too large, and not searched."
        )
    return GrepResult(matches=matches, truncated=truncated, note=" ".join(notes) or None)


def timed_out(matches: list[GrepMatch], query: Query, seconds: float) -> GrepResult:
    """What was found so far; with nothing, an error, so that it isn't taken for "no matches"."""
    result = grep_result(matches, query, truncated=True)
    said = f"The search timed out after {seconds:g} s. Narrow the path or simplify the pattern."
    result.note = f"{said} {result.note or ''}".strip()
    result.error = None if matches else f"Error: {said}"
    return result


def listing(infos: Iterable[FileInfo]) -> list[FileInfo]:
    found = sorted(infos, key=lambda info: info["path"])
    for info in found:
        if not info["path"].isascii():
            info["path"] = paths.printable(info["path"])
    return found
