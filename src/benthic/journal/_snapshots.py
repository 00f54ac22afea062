"""A copy of a folder's files, kept up to date, that tells what changed while a command ran.

It is a cache in one SQLite file, which processes share. A scan reads only the files whose status changed.
Each row holds from one generation until another, and old rows stay while a running command needs them.
"""

import os
import sqlite3
import stat
import threading
import time
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benthic.backends._disk import writing
from benthic.journal._records import UNKNOWN, Entry, FileChange, digest_of, kind_of
from benthic.text import paths
from benthic.text.glob import Ignore

_VERSION = 2
_SCHEMA = f"""PRAGMA auto_vacuum = FULL; BEGIN;
CREATE TABLE entries (
    path BLOB, kind TEXT, value BLOB, mode INT, status INT, identity INT, inode INT, since INT, until INT);
CREATE INDEX by_path ON entries (path);
CREATE INDEX by_value ON entries (value);
CREATE INDEX by_since ON entries (since);
CREATE INDEX by_until ON entries (until) WHERE until IS NOT NULL;
CREATE TABLE contents (digest BLOB PRIMARY KEY, zstd BLOB);
CREATE TABLE commands (key TEXT PRIMARY KEY, thread TEXT, generation INT, began REAL);
CREATE TABLE generation AS SELECT 0 AS number;
PRAGMA user_version = {_VERSION}; COMMIT;"""
_COLUMNS = "path, kind, value, mode, status, identity, inode"
_STATUS = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")

IGNORED, GIT, TOO_LARGE = "it is ignored", "it is git's own", "it is over the size limit (max_file_mb)"
_UNREADABLE, _SPECIAL = "it can't be read", "it is no ordinary file"
_MOVED = "it was moved from a place that isn't covered"
_ENTRIES_FOR_A_FILE = 3  # folders and ignored files cost time too, so they have a limit
_CLOCK_LAG = 0.05  # seconds by which a file's times may be behind the clock


class OverLimit(OSError):
    """The folder is too large to copy."""


@dataclass(frozen=True)
class Limits:
    file_bytes: int
    files: int
    store_bytes: int


class _Row(NamedTuple):
    kind: str  # "file", "link", "folder" or "skipped"
    value: bytes  # a file's digest, a link's target, or why it is skipped
    mode: int | None
    status: int | None  # a hash of its status; None if it could change again within one tick of the clock
    identity: int  # a hash of what a rename keeps
    inode: int  # hashed, to fit SQLite's integers


@dataclass
class _Listing:
    """One folder's entries. While its fingerprint and rules stay, none need be looked at again."""

    fingerprint: int
    outer_rules: Ignore
    paths: list[str] = field(default_factory=list)
    stale: list[tuple[str, str | None]] = field(default_factory=list)  # each with why it is left out
    folders: list[tuple[str, Ignore]] = field(default_factory=list)
    files: int = 0
    size: int = 0


@dataclass
class Difference:
    """What changed, by path from the folder, and what else did that isn't covered, with the reason."""

    changes: list[FileChange] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


class Snapshots:
    """The copy of `folder` in `file`. Its methods block, and raise OSError."""

    def __init__(self, folder: Path, file: Path, limits: Limits, excluded: Collection[str]) -> None:
        self.folder, self.file = folder, file
        self._root, self._limits = folder.as_posix().rstrip("/"), limits
        inside = [path for path in excluded if path.startswith(self._root + "/")]
        self._excluded = {path.removeprefix(self._root) for path in inside}
        self._rows: dict[str, _Row] = {}
        self._generation: int | None = None  # the one that `_rows` holds
        self._listings: dict[str, _Listing] = {}  # from the last scan, by folder
        self._lock = threading.RLock()

    def begin(self, key: str, thread: str) -> None:
        """Note how the folder is, before a command."""
        with self._open() as database:
            generation = self._scan(database)
            row = (key, thread, generation, time.time())
            database.execute("INSERT OR REPLACE INTO commands VALUES (?, ?, ?, ?)", row)

    def difference(self, key: str) -> Difference:
        """What has changed since `begin`. Until `end`, `contents` has each version that it names."""
        with self._open() as database:
            query = "SELECT generation, began FROM commands WHERE key = ?"
            command = database.execute(query, (key,)).fetchone()
            if command is None:
                raise OSError("the folder's snapshot is gone")
            start, began = command
            ended = time.time()
            self._scan(database)
            old = _select(database, "until > ? AND +since <= ?", start, start)
            new = _select(database, "since > ? AND until IS NULL", start)
        found = _compare(old, new)
        covered = {old[change.path].inode for change in found.changes if change.before is not None}
        lost_large_file = _lost_large_file(old, new)
        for change in found.changes:
            change.began, change.ended = began, ended
            if kind_of(change.after) == "file" and change.after != UNKNOWN:
                is_stranger = new[change.path].inode not in covered
                change.moved_in = is_stranger and self._was_moved_in(change.path, began)
                change.moved_in |= lost_large_file and change.before is None
        return found

    def _was_moved_in(self, path: str, began: float) -> bool:
        """Whether a file that is new here is older than the command, and has no other name."""
        try:
            born = writing.birth_time(self._root + path)
            return (
                born is not None and born < began - _CLOCK_LAG and os.lstat(self._root + path).st_nlink == 1
            )
        except OSError:  # it has just gone
            return False

    def contents(self, digests: Iterable[str]) -> Generator[bytes, None, None]:
        import zstandard

        with self._open() as database:
            for digest in digests:
                query = "SELECT zstd FROM contents WHERE digest = ?"
                for (packed,) in database.execute(query, (digest.encode(),)).fetchall():
                    yield zstandard.decompress(packed)

    def size_of(self, digests: Iterable[str]) -> int:
        """About what these contents take when compressed."""
        with self._open() as database:
            query = "SELECT total(length(zstd)) FROM contents WHERE digest = ?"
            return int(sum(database.execute(query, (each.encode(),)).fetchone()[0] for each in digests))

    def end(self, key: str | None = None, *, begun_before: float = 0) -> None:
        """Forget a command, or all the old ones, and the versions that no other needs."""
        with self._open() as database:
            database.execute("DELETE FROM commands WHERE key = ? OR began < ?", (key, begun_before))
            (needed,) = database.execute("SELECT coalesce(min(generation), ?) FROM commands", (2**62,))
            values = database.execute("SELECT value FROM entries WHERE until <= ?", needed).fetchall()
            database.execute("DELETE FROM entries WHERE until <= ?", needed)
            database.executemany(
                "DELETE FROM contents WHERE digest = ? "
                "AND NOT EXISTS (SELECT 1 FROM entries WHERE value = digest)",
                values,
            )

    def unended(self, thread: str | None = None) -> list[str]:
        """The keys of the commands that have begun and not ended: a thread's, or all."""
        if not self.file.exists():
            return []
        with self._open() as database:
            rows = database.execute("SELECT key, thread FROM commands").fetchall()
        return [key for key, owner in rows if thread in (None, owner)]

    def discard(self) -> None:
        """Free the space, unless a command needs it. The next command copies the folder again."""
        with self._open() as database:
            is_needed = database.execute("SELECT 1 FROM commands").fetchall()
            if not is_needed:
                self.file.unlink()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction, with every other thread and process kept out."""
        from filelock import FileLock

        self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._lock, FileLock(self.file.with_suffix(".lock")):
            try:
                with closing(sqlite3.connect(self.file, check_same_thread=False)) as database, database:
                    database.execute("PRAGMA synchronous = OFF")
                    (version,) = database.execute("PRAGMA user_version").fetchone()
                    if version == 0:
                        database.executescript(_SCHEMA)
                    elif version != _VERSION:
                        raise sqlite3.DatabaseError(f"it has version {version}")
                    yield database
            except BaseException as error:
                self._generation = None
                if type(error) is sqlite3.DatabaseError:  # damaged: being a cache, it is made again
                    self.file.unlink()
                if isinstance(error, sqlite3.Error):
                    raise OSError(f"the folder's snapshot couldn't be used ({error})") from error
                raise

    def _scan(self, database: sqlite3.Connection) -> int:
        """Bring the rows up to date, and return their generation."""
        generation: int = database.execute("SELECT number FROM generation").fetchone()[0]
        if generation != self._generation:
            self._rows = _select(database, "until IS NULL")
            self._listings = {}
        gone, stale = set(self._rows), []
        for listing in self._walk():
            gone.difference_update(listing.paths)
            stale += listing.stale
        # From the clock, so that no number comes twice even if the file is made again.
        following = max(generation + 1, time.time_ns())
        for path, reason in stale:
            try:
                row = self._read(database, path, reason)
            except (FileNotFoundError, NotADirectoryError):
                gone.add(path)
                continue
            self._put(database, path, row, following)
        for path in gone:
            self._put(database, path, None, following)
        if stale or gone:
            generation = following
            database.execute("UPDATE generation SET number = ?", (generation,))
        self._generation = generation
        return generation

    def _put(self, database: sqlite3.Connection, path: str, row: _Row | None, generation: int) -> None:
        name = os.fsencode(path)
        if self._rows.pop(path, None) is not None:
            query = "UPDATE entries SET until = ? WHERE path = ? AND until IS NULL"
            database.execute(query, (generation, name))
        if row is not None:
            self._rows[path] = row
            query = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)"
            database.execute(query, (name, *row, generation))

    def _walk(self) -> Iterator[_Listing]:
        """Every folder that is covered. Raises OverLimit."""
        limits, files, size, entries = self._limits, 0, 0, 0
        earlier, self._listings = self._listings, {}
        folders = [("/", Ignore())]
        while folders:
            folder, rules = folders.pop()
            found = self._list(folder)
            fingerprint = hash((*found, *map(_STATUS, found.values())))
            listing = earlier.get(folder)
            if listing is None or (listing.fingerprint, listing.outer_rules) != (fingerprint, rules):
                listing = self._examine(folder, found, _Listing(fingerprint, rules))
            elif listing.stale:  # it has been read since, but may have been too fresh to trust
                listing.stale = [
                    (path, reason)
                    for path, reason in listing.stale
                    if self._is_stale(path, found[path.removeprefix(folder)], reason)
                ]
            if ".gitignore" not in (path.removeprefix(folder) for path, _ in listing.stale):
                self._listings[folder] = listing
            folders += listing.folders
            files, size, entries = files + listing.files, size + listing.size, entries + len(found)
            if files > limits.files or entries > limits.files * _ENTRIES_FOR_A_FILE:
                raise OverLimit(f"{self.folder} has over {limits.files:,} files (max_files)")
            if size > limits.store_bytes:
                raise OverLimit(f"{self.folder} holds over {limits.store_bytes / 2**20:,g} MB (max_store_mb)")
            yield listing

    def _examine(self, folder: str, found: dict[str, os.stat_result], listing: _Listing) -> _Listing:
        """Fill in the listing: which entries are covered, and which differ from their rows."""
        rules = listing.outer_rules
        if ".gitignore" in found:
            with suppress(OSError):
                rules = rules.extended(folder, self._file(folder + ".gitignore")[0])
        for name, status in found.items():
            path, reason, is_folder = folder + name, None, stat.S_ISDIR(status.st_mode)
            if path in self._excluded:
                continue
            if name == ".git":
                reason = GIT
            elif rules.skips(folder, name + "/" if is_folder else name):
                reason = IGNORED
            elif is_folder and os.access(self._root + path, os.R_OK | os.X_OK):
                listing.folders.append((path + "/", rules))
            elif is_folder:
                reason = _UNREADABLE
            elif status.st_size > self._limits.file_bytes:
                reason = TOO_LARGE
            else:
                listing.files += 1
                listing.size += status.st_size
            listing.paths.append(path)
            if self._is_stale(path, status, reason):
                listing.stale.append((path, reason))
        return listing

    def _is_stale(self, path: str, status: os.stat_result, reason: str | None) -> bool:
        row = self._rows.get(path)
        return row is None or row.status != _status_hash(status, reason)

    def _list(self, folder: str) -> dict[str, os.stat_result]:
        found = {}
        try:
            with _scanning(self._root + folder) as listing:
                for entry in listing:
                    try:
                        found[entry.name] = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if len(found) > self._limits.files * _ENTRIES_FOR_A_FILE:
                        break
        except (FileNotFoundError, NotADirectoryError):  # it has just gone
            return {}
        return found

    def _file(self, path: str) -> tuple[bytes, os.stat_result]:
        """A command may put a link anywhere, and none is followed."""
        with writing.pinned(self._root + path) as name, writing.open_file(name) as file:
            status = os.fstat(file.fileno())
            if status.st_size > self._limits.file_bytes:
                raise OSError(TOO_LARGE)
            return file.readall(), status

    def _read(self, database: sqlite3.Connection, path: str, reason: str | None) -> _Row:
        import zstandard

        now, status = time.time_ns(), os.lstat(self._root + path)
        if reason is not None:
            return _skipped(status, reason)
        if stat.S_ISDIR(status.st_mode):
            kind, value = "folder", b""
        elif stat.S_ISLNK(status.st_mode):
            kind, value = "link", os.fsencode(os.readlink(self._root + path))
        elif stat.S_ISREG(status.st_mode):
            try:
                content, status = self._file(path)
            except FileNotFoundError:
                raise
            except OSError:
                return _skipped(status, _UNREADABLE)._replace(status=_status_hash(status, None))
            kind, value = "file", digest_of(content).encode()
            if not database.execute("SELECT 1 FROM contents WHERE digest = ?", (value,)).fetchall():
                database.execute(
                    "INSERT INTO contents VALUES (?, ?)", (value, zstandard.compress(content, 1))
                )
        else:
            return _skipped(status, _SPECIAL)._replace(status=_status_hash(status, None))
        # A second change in the same tick of the file system's clock would leave the status as it is.
        tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
        settled = _status_hash(status, None) if status.st_ctime_ns < now - tick else None
        mode = None if kind == "link" else stat.S_IMODE(status.st_mode)
        return _Row(kind, value, mode, settled, _identity(status), hash(status.st_ino))


@contextmanager
def _scanning(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Through a descriptor where there are such, so that no status costs a lookup of the whole path."""
    if os.scandir not in os.supports_fd:
        with os.scandir(folder) as listing:
            yield listing
        return
    descriptor = os.open(folder.rstrip("/") or "/", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(descriptor) as listing:
            yield listing
    finally:
        os.close(descriptor)


def _status_hash(status: os.stat_result, reason: str | None) -> int:
    """No program can set the change time, so a file that keeps its size and modification time shows too."""
    why = len(reason) if reason else 0  # a string's own hash differs between processes
    return hash((*_STATUS(status), why))


def _identity(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns))


def _skipped(status: os.stat_result, reason: str) -> _Row:
    settled = _status_hash(status, reason)
    return _Row("skipped", reason.encode(), None, settled, _identity(status), hash(status.st_ino))


def _select(database: sqlite3.Connection, where: str, *values: int) -> dict[str, _Row]:
    rows = database.execute(f"SELECT {_COLUMNS} FROM entries WHERE {where}", values)
    return {os.fsdecode(path): _Row(*rest) for path, *rest in rows}


def _compare(old: dict[str, _Row], new: dict[str, _Row]) -> Difference:
    """A file that only came into view, or went out of it, was neither made nor deleted."""
    found = Difference()
    hidden = {row.identity for row in old.values() if row.kind == "skipped"}
    passed: set[str] = set()
    for path in sorted(old.keys() | new.keys()):
        before, after = old.get(path), new.get(path)
        if passed and not passed.isdisjoint(paths.ancestors(path)):
            continue
        reasons = [row.value.decode() for row in (before, after) if row and row.kind == "skipped"]
        if not reasons and before is None and after is not None and after.identity in hidden:
            reasons = [_MOVED]  # undoing its making would remove the only copy
        if not reasons:
            if _entry(before) != _entry(after):
                found.changes.append(FileChange(path, _entry(before), _entry(after)))
            continue
        passed.add(path)
        if before and after and before.identity == after.identity and _UNREADABLE not in reasons:
            continue
        if before is not None and before.kind in ("file", "link"):  # a forced rewind can still put it back
            found.changes.append(FileChange(path, _entry(before), UNKNOWN))
        found.skipped[path] = reasons[0]
    return found


def _lost_large_file(old: dict[str, _Row], new: dict[str, _Row]) -> bool:
    """Whether a file too large to copy is gone. A new file may be all that is left of it, as after `gzip`."""
    large = [path for path, row in old.items() if row.kind == "skipped" and row.value == TOO_LARGE.encode()]
    remaining = {row.identity for row in new.values()}
    return any(path not in new and old[path].identity not in remaining for path in large)


def _entry(row: _Row | None) -> Entry:
    if row is None:
        return None
    return {
        "digest": row.value.decode() if row.kind == "file" else None,
        "mode": row.mode,
        "link": os.fsdecode(row.value) if row.kind == "link" else None,
        "is_dir": row.kind == "folder",
    }
