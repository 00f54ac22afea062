"""The storage primitives, each as one script, and paging a large file where it is."""

import codecs
import io
import re
import secrets
import stat
import tarfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from typing import IO

from benthic._backend_core import results
from benthic._backend_core.native import Saved
from benthic._backend_core.results import digest, folder_info, ranged
from benthic.backends._shell.scripts import (
    CHANGED,
    DENIED,
    IS_FOLDER,
    MISSING,
    Runner,
    name_of,
    quote,
    readable,
)
from benthic.backends._storage import Blob, Conflict, Kind
from benthic.backends.base import BaseBackend
from benthic.backends.protocol import FileInfo, ReadResult
from benthic.text import encodings, lines, paths

_OURS = re.compile(r"/\.benthic-(lock|[0-9a-f]{16}\.\w+)$")

STAT = "-exec stat -Lc '%f %s %Y %n//' {} +"
"""A `find` action whose output `ShellFiles._entries` reads. No path holds two slashes in a row."""

# flock dies with its holder. Without it, a lock that is over a minute old is taken to be left behind.
_LOCK = f"""if {{ command exec 9<"$d" && flock 9; }} 2>/dev/null; then :; else
l=$d.benthic-lock; n=0
until mkdir "$l" 2>/dev/null; do
[ $((n += 1)) -lt 20 ] || {{ find "$l" -prune -mmin +1 -exec rmdir {{}} +; exit {CHANGED}; }}; sleep 0.02
done
trap 'rm -f "$t" "$t~"; rmdir "$l"' EXIT; fi"""


MAX_BINARY_BYTES = 512_000

LONE_CR = """grep -aq "$(printf '\\r')." "$p" """
"""A test for line ends that `grep`, `head` and `tail` don't know."""


class ShellFiles(BaseBackend):
    shell_root = "/"
    """The folder, as the shell knows it, that the file tools call `/`."""

    @abstractmethod
    def _run_script(self, script: str, stdin: bytes = b"", /) -> bytes:
        """See `scripts.Runner`."""

    def _real(self, path: str) -> str:
        return self.shell_root.rstrip("/") + path

    def get_blob(self, path: str) -> Blob | None:
        found = self._get_with_mode(path)
        return None if found is None else Blob(found.content)

    def _get_with_mode(self, path: str) -> Saved | None:
        script = f"""echo $5 $(stat -Lc %a "$p"); [ $5 -gt {self.max_file_size_bytes} ] || cat "$p" """
        try:
            header, _, data = self._run_script(readable(self._real(path)) + script).partition(b"\n")
        except (FileNotFoundError, IsADirectoryError):
            return None
        size, *mode = header.split()
        self._check_size(int(size))
        return Saved(data, int(mode[0], 8) if mode else None)

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        unchanged = '[ ! -e "$p" ]' if old is None else f'[ -f "$p" ] && has "$p" {digest(old.data)}'
        # A file with other hard links is written in place, since a rename would part it from them.
        script = f"""p={quote(self._real(path))}
has() {{ sum=$(sha256sum <"$1") || exit; [ "${{sum#$2}}" != "$sum" ]; }}
[ -L "$p" ] && {{ p=$(readlink -f "$p") || {{ echo 'it is a broken link' >&2; exit 1; }}; }}
[ -d "$p" ] && exit {IS_FOLDER}
d=${{p%/*}}/; t=$d.benthic-{secrets.token_hex(8)}.tmp
m=${{d%/}}; until [ -e "$m/" ]; do echo; m=${{m%/*}}; done
[ -d "$d" ] || mkdir -p "$d" || exit
trap 'rm -f "$t" "$t~"' EXIT
if [ -f "$p" ]; then [ -w "$p" ] || exit {DENIED}; cp -p "$p" "$t" || exit; fi
cat >"$t" || exit
has "$t" {digest(data)} || {{ echo 'the content was damaged on its way' >&2; exit 1; }}
{_LOCK}
{unchanged} || exit {CHANGED}
set -- $(ls -ldn "$p" 2>/dev/null)
if [ "${{2:-1}}" = 1 ]; then mv -f "$t" "$p"
else cp "$p" "$t~" && {{ cat "$t" >"$p" || {{ cat "$t~" >"$p"; exit 1; }}; }}; fi"""
        try:
            made = self._run_script(script, data).count(b"\n")
        except OSError as error:
            if old is None and not isinstance(error, Conflict):
                super()._make_room(path)  # names the file that is in the way, if one is
            raise
        self._folders_made.update(paths.ancestors(path)[::-1][:made])

    @cached_property
    def _folders_made(self) -> set[str]:
        """These go with their last file, as folders do on every other backend."""
        return set()

    def _make_room(self, path: str) -> None:
        """`put_blob` finds out, without a command of its own."""

    def _delete(self, path: str) -> None:
        if path in ("/", self._normalize("")):
            raise PermissionError("the root directory can't be deleted")
        with self._exclusive(path):
            self.remove_blobs(path, "folder")

    def remove_blobs(self, path: str, kind: Kind) -> None:
        ours = list(takewhile(self._folders_made.__contains__, reversed(paths.ancestors(path))))
        removed = self._run_script(f"""p={quote(self._real(path))}
[ -e "$p" ] || [ -L "$p" ] || exit {MISSING}
rm -rf "$p" || exit
{"".join(f"rmdir {quote(self._real(folder))} && echo && " for folder in ours)}:; :""").count(b"\n")
        self._folders_made.difference_update(ours[:removed])

    def _kind(self, path: str) -> Kind | None:
        script = 'if [ -d "$p" ]; then echo folder; elif [ -e "$p" ]; then echo file; fi'
        kinds: dict[bytes, Kind] = {b"folder\n": "folder", b"file\n": "file"}
        return kinds.get(self._run_script(f"p={quote(self._real(path))}\n{script}"))

    def scan_blobs(self, folder: str) -> list[FileInfo]:
        return self._find(folder, "-type f")

    def _list(self, folder: str) -> list[FileInfo]:
        return self._find(folder, "-mindepth 1 -maxdepth 1")

    def _find(self, folder: str, tests: str) -> list[FileInfo]:
        script = f"cd {quote(self._real(folder))} || exit\n[ -r . ] || exit {DENIED}\nfind . {tests} {STAT}"
        return self._entries(folder, self._run_script(script + "\n[ $? -lt 126 ]"))

    def _entries(self, folder: str, output: bytes) -> list[FileInfo]:
        found: list[FileInfo] = []
        for record in output.split(b"//\n")[:-1]:
            mode, size, seconds, name = name_of(record).split(" ", 3)
            path = folder + name.removeprefix("./")
            if _OURS.search(path):
                continue
            if stat.S_ISDIR(int(mode, 16)):
                found.append(folder_info(path + "/"))
            else:
                when = datetime.fromtimestamp(int(seconds), UTC).isoformat()
                found.append({"path": path, "is_dir": False, "size": int(size), "modified_at": when})
        return found

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        return read_page(self._run_script, self._real(path), path, offset, limit)

    def _version(self, path: str) -> str | None:
        with suppress(FileNotFoundError, IsADirectoryError):
            return self._run_script(f'{readable(self._real(path))}sha256sum <"$p"').decode()[:32]
        return None

    def _links(self, path: str) -> list[str]:
        output = self._run_script(f"""p={quote(self._real(path))}; r=
until [ -e "$p/" ] || [ -e "$p" ] || [ -L "$p" ]; do r=/${{p##*/}}$r; p=${{p%/*}}; done
p=$(readlink -f "${{p:-/}}") && printf '%s\\0%s' "$(readlink -f {quote(self.shell_root)})" "${{p%/}}$r"; :""")
        root, _, target = name_of(output).partition("\0")
        inside = target.removeprefix(root.rstrip("/"))
        return [inside] if target.startswith(root.rstrip("/") + "/") and inside != path else []

    def _save(self, path: str, follow: bool) -> Iterator[tuple[str, Saved]]:
        if follow:
            if saved := self._get_with_mode(path):
                yield path, saved
            return
        folder, _, name = path.rpartition("/")
        size, _, packed = self._run_script(f"""p={quote("./" + name)}
cd {quote(self._real(folder + "/"))} 2>/dev/null && {{ [ -e "$p" ] || [ -L "$p" ]; }} || exit 0
set -- $(du -sk "$p"); echo $1
[ $1 -gt {self.max_file_size_bytes // 1024} ] || tar -cf - "$p" """).partition(b"\n")
        if not size:
            return
        self._check_size(int(size) * 1024)
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            for entry in archive:
                where = f"{folder}/{entry.name.removeprefix('./')}"
                if entry.issym():
                    yield where, Saved(link=entry.linkname)
                elif entry.isdir():
                    yield where, Saved(mode=entry.mode & 0o7777, is_dir=True)
                elif content := archive.extractfile(entry):
                    yield where, Saved(content.read(), entry.mode & 0o7777)

    def _look(self, path: str) -> Saved | None:
        script = f'p={quote(self._real(path))}\nif [ -d "$p" ] && [ ! -L "$p" ]; then stat -c %a "$p"; fi'
        mode = self._run_script(script)
        if mode:  # saving it would fetch all that it holds
            return Saved(mode=int(mode, 8), is_dir=True)
        return dict(self._save(path, follow=False)).get(path)

    def _set_mode(self, path: str, mode: int) -> None:
        self._run_script(f"chmod {mode:o} {quote(self._real(path))}")

    def _restore(self, path: str, saved: Saved | None) -> None:
        real = quote(self._real(path))
        if saved is None:
            with suppress(FileNotFoundError):
                self._delete(path)
        elif saved.link is not None:
            self._run_script(
                f'p={real}\nmkdir -p "${{p%/*}}/" && rm -f "$p" && ln -s -- {quote(saved.link)} "$p"'
            )
        elif saved.is_dir:
            self._run_script(f"mkdir -p {real}")
            self._folders_made.discard(path)
        else:
            self._overwrite(path, saved.content)
        if saved and saved.mode is not None and saved.link is None:
            self._set_mode(path, saved.mode)


def read_page(run: Runner, real: str, path: str, offset: int, limit: int) -> ReadResult:
    """A window of the file that the shell knows as `real` and the agent as `path`."""
    start, count = min(offset + 1, 2**31 - 1), min(max(limit, 1), 2**31 - 1)
    sample = f'head -c {encodings.SNIFF_BYTES} "$p"'
    header, _, data = run(f"""{readable(real)}sum=$(sha256sum <"$p") || exit
[ $5 -le {MAX_BINARY_BYTES} ] && {{ echo $sum whole; exec cat "$p"; }}
echo $sum $({LONE_CR} && echo odd || echo plain) $(wc -l <"$p") $(tail -c 1 "$p" | wc -l)
{sample} && [ $({sample} | tr -cd '\\000' | wc -c) = 0 ] || exit 0
tail -n +{start} "$p" | head -n {count} | head -c {lines.MAX_WINDOW_CHARS}""").partition(b"\n")
    version, _, kind, *counts = header.decode().split()
    head, text = data[: encodings.SNIFF_BYTES], data[encodings.SNIFF_BYTES :]
    if kind == "whole":
        result = results.read_bytes(path, data, offset, limit)
    elif encodings.is_media(path) or encodings.is_binary(head):
        return ReadResult(
            f"File '{path}': Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes"
        )
    elif kind == "odd" or b"\0" in head or is_wide(head) or len(text) >= lines.MAX_WINDOW_CHARS:
        result = results.read_stream(stream_file(run, real), offset, limit)
    else:
        decoded = encodings.decode_narrow(text if offset else text.removeprefix(codecs.BOM_UTF8))
        shown, (ends, last) = lines.unify(decoded.text), map(int, counts)
        result = results.read_window(lines.Window(shown, lines.count(shown), ends + 1 - last), offset, limit)
        result.note = decoded.note
    result.version = version[:32]
    return result


def is_wide(head: bytes) -> bool:
    return encodings.sniff(head)[0] not in (None, "utf-8")


def stream_file(run: Runner, real: str) -> IO[bytes]:
    """A file that the shell's tools can't split into lines, fetched as it is needed."""

    def fetch(start: int, count: int) -> bytes:
        return run(f'{readable(real)}tail -c +{start + 1} "$p" | head -c {count}')

    return ranged(fetch)
