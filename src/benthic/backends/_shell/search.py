"""Searching where the files are. The shell's tools only narrow: what matches is decided here."""

import codecs
import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from benthic._core.batches import batched
from benthic.backends._shell.files import LONE_CR, STAT, ShellFiles, is_wide, stream_file
from benthic.backends._shell.scripts import name_of, quote
from benthic.backends._storage import Blob, Kind, Searchable, Walk, hits_in
from benthic.backends.protocol import FileInfo
from benthic.text import encodings, lines, paths
from benthic.text.glob import Glob
from benthic.text.grep import Hit, Query

_WHOLE_BYTES = 32_768  # a smaller file that may match is fetched whole
_MOST = 500_000  # bytes of numbered lines from one file; past it the file is streamed
_FILE_OR_LINK = r"\( -type f -o -type l -exec test -f {} \; \)"


class RemoteSearch(Searchable):
    """One search, and what it has fetched ahead. It never enters the folders in `skipped` from above."""

    def __init__(self, files: ShellFiles, skipped: Sequence[str], excluded_names: Sequence[str]) -> None:
        self._files, self._skipped, self._excluded_names = files, skipped, excluded_names
        self.search_timeout = files.search_timeout
        self._rules: dict[str, bytes | None] = {}
        self._fetched: dict[str, bytes | None] = {}

    def get_blob(self, path: str) -> Blob | None:
        return self._files.get_blob(path)

    def scan_blobs(self, folder: str) -> Iterable[FileInfo]:
        return self._files.scan_blobs(folder)

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        raise PermissionError("a search changes nothing")

    def remove_blobs(self, path: str, kind: Kind) -> None:
        raise PermissionError("a search changes nothing")

    def _matching(self, folder: str, glob: Glob, walk: Walk) -> Iterator[FileInfo]:
        names = sorted({rest[-1] for rest in glob.start})
        tests = ""
        if 0 < len(names) < 20 and all(re.fullmatch(r"[\w.*-]+", name, re.ASCII) for name in names):
            tests = "\\( " + " -o ".join(f"-name {quote(name)}" for name in names) + " \\)"
        seconds = walk.deadline - time.monotonic()
        output, status = self._find(folder, (), f"{tests} {_FILE_OR_LINK} {STAT}", seconds)
        entries = self._files._entries(folder, output)
        found = [info for info in entries if glob.matches(info["path"][len(folder) :])]
        if walk.is_ignored is not None and found:
            above = {parent for info in found for parent in paths.ancestors(info["path"])}
            walk.gitignores.update(f"{parent}/.gitignore" for parent in ["", *above])
            self._fetch_rules(walk.gitignores)
        yield from found
        if _timed_out(status):
            raise TimeoutError
        if status:
            walk.unreadable.append(folder)

    def _searched(self, folder: str, query: Query, glob: Glob | None) -> list[str]:
        excluded = () if query.include_ignored else self._excluded_names
        output, status = self._find(folder, excluded, "-type f -print0", query.seconds_left())
        if _timed_out(status):
            raise TimeoutError
        if status:
            query.unreadable.append(folder)
        files = [folder + name_of(name[2:]) for name in output.split(b"\0")[:-1]]
        if not query.include_ignored:
            above = [f"{parent}/.gitignore" for parent in ["", *paths.ancestors(folder)]]
            self._fetch_rules({*above, *(path for path in files if path.endswith("/.gitignore"))})
        return list(self._unignored(folder, files, query, glob))

    def _fetch_rules(self, gitignores: set[str]) -> None:
        self._rules = self._each(sorted(gitignores), 'head -c 1000000 "$p"')

    def _gitignore(self, folder: str) -> bytes | None:
        return self._rules.get(folder + ".gitignore")

    def _find(self, folder: str, names: Sequence[str], action: str, seconds: float) -> tuple[bytes, int]:
        real = self._files._real(folder)
        pruned = [f"-path {quote('./' + one[len(real) :])}" for one in self._skipped if one.startswith(real)]
        pruned += [f"-type d -name {quote(name)} ! -path ." for name in names]
        tests = "".join(f"{one} -prune -o " for one in pruned)
        script = f"cd {quote(real)} || exit\n{_limit(seconds)}$limit find . {tests} {action}"
        output, _, status = self._files._run_script(
            script + '\ns=$?; [ $s != 127 ] && printf " $s"'
        ).rpartition(b" ")
        return output, int(status)

    def _candidates(self, files: Iterable[str], query: Query) -> Iterator[str]:
        for group in batched(files, 5000):
            for batch in batched(self._holding(group, query), 200):
                query.seconds_left()
                self._fetched = self._each(batch, _excerpts(query))
                yield from batch

    def _holding(self, files: list[str], query: Query) -> list[str]:
        """Those of `files` that hold a needle, or that `grep` can't vouch for."""
        if not query.needles:
            return files
        loose, exact = {_piece(literal.encode(errors="replace")) for literal in query.literals}, set()
        for needle in query.needles:
            # No shell word holds a NUL. With -z they part UTF-16 text into records, mostly of one letter.
            if inner := [part for part in needle.split(b"\0")[1:-1] if part and b"\n" not in part]:
                exact.add(min(inner, key=lambda part: b" etaoinsr".count(part)))
            else:
                loose.add(_piece(needle))
        flags = "-lFi" if query.ignore_case else "-lF"
        passes = {"$z": loose, "$z -x": exact}  # without -z, busybox sees a line only as far as a NUL
        body = "".join(
            f'grep {how} {flags} {_patterns(some)} -- "$@" 2>&1;' for how, some in passes.items() if some
        )
        script = f"""{_limit(query.seconds_left())}echo x | grep -zq x 2>/dev/null && export z=-z
$limit xargs -0 sh -c {quote(body + ":")} sh; s=$?; [ $s != 127 ] && printf " $s" """
        output, _, status = self._files._run_script(script, self._joined(files)).rpartition(b" ")
        if _timed_out(int(status)):
            raise TimeoutError
        said = name_of(output).split("\n")
        found = {*said, *(line[6:].rpartition(": ")[0] for line in said if line.startswith("grep: "))}
        return [path for path in files if "\n" in path or self._files._real(path) in found]

    def _each(self, files: list[str], body: str) -> dict[str, bytes | None]:
        """What `body` prints for each of `files`, given as `$p`. None for one that can't be read."""
        mark = secrets.token_hex(8)
        loop = f'for p; do if [ -f "$p" ] && [ -r "$p" ]; then printf +; {body}\nfi; printf {mark}; done'
        output = self._files._run_script(f"xargs -0 sh -c {quote(loop)} sh", self._joined(files))
        return {
            path: part[1:] if part else None
            for path, part in zip(files, output.split(mark.encode()), strict=False)
        }

    def _joined(self, files: list[str]) -> bytes:
        return "".join(self._files._real(path) + "\0" for path in files).encode(errors="surrogateescape")

    def _hits(self, path: str, query: Query) -> Iterable[Hit]:
        if path not in self._fetched:
            self._fetched = self._each([path], _excerpts(query))
        if (fetched := self._fetched.get(path)) is None:
            raise PermissionError("Permission denied")
        kind, data = fetched[:1], fetched[1:]
        if kind == b"w":
            return hits_in(data, query)
        head, numbered = data[: encodings.SNIFF_BYTES], data[encodings.SNIFF_BYTES :]
        if encodings.is_binary(head):
            return ()
        if kind == b"n" and not is_wide(head) and (hits := _hits_among(numbered, query)) is not None:
            return hits
        return query.search(lines.blocks(stream_file(self._files._run_script, self._files._real(path))))


def _excerpts(query: Query) -> str:
    """Prints `w` and a small file; else a sample after `?`, or after `n` with numbered lines."""
    sample = f'head -c {encodings.SNIFF_BYTES} "$p"'
    large = f"printf '?'; {sample}"
    if needles := {_piece(needle) for needle in query.needles if b"\0" not in needle}:
        case = "i" if query.ignore_case else ""
        options = f"-anF{case} -C {min(query.context_lines, 1000)} {_patterns(needles)}"
        odd = f"""[ $(tr -cd '\\000' <"$p" | head -c 1 | wc -c) != 0 ] || {LONE_CR}"""
        large = f'if {odd}; then {large}; else printf n; {sample}; grep {options} "$p" | head -c {_MOST}; fi'
    return f'if [ $(wc -c <"$p") -le {_WHOLE_BYTES} ]; then printf w; cat "$p"; else {large}; fi'


def _hits_among(numbered: bytes, query: Query) -> list[Hit] | None:
    """The hits in the output of `grep -n`. None if it takes the whole file to be sure of them."""
    try:
        found = re.findall(r"^(\d+)[:-](.*)", numbered.decode(), re.MULTILINE)
    except UnicodeError:
        return None
    if len(numbered) >= _MOST:
        return None
    hits = []
    for _, group in groupby(enumerate(found), lambda pair: int(pair[1][0]) - pair[0]):
        run = [line for _, line in group]
        skipped, text = int(run[0][0]) - 1, "".join(line + "\n" for _, line in run)
        for hit in query.search(
            [lines.unify(text if skipped else text.removeprefix(codecs.BOM_UTF8.decode()))]
        ):
            before, after = (
                [(number + skipped, line) for number, line in near] for near in (hit.before, hit.after)
            )
            hits.append(Hit(hit.line + skipped, hit.text, before, after))
    return hits


def _piece(needle: bytes) -> bytes:
    return max(re.split(b"[\0\n]", needle), key=len)[:60]


def _patterns(needles: set[bytes]) -> str:
    return " ".join(f"-e {quote(needle)}" for needle in sorted(needles))


def _limit(seconds: float) -> str:
    return f"limit=; timeout 9 true 2>/dev/null && limit='timeout {max(1, math.ceil(seconds))}'\n"


def _timed_out(status: int) -> bool:
    return status in (124, 143)  # GNU's, and busybox's
