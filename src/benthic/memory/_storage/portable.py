"""Memory as files: an export, and the import of Hermes' USER.md and MEMORY.md."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from benthic.memory._storage.entries import added, fingerprint, joined, split
from benthic.memory._storage.records import TARGETS, Refused, Target
from benthic.memory._storage.skills import listing
from benthic.memory._storage.tables import Rows, reading
from benthic.memory._storage.writer import ARCHIVE, Draft, Writer
from benthic.text.encodings import decode, is_binary

VERSION = 1
MAX_BYTES = 1_000_000
_STRAYS = str.maketrans("\xa0", " ", "\ufeff\u200b\x1a")  # left behind by editors, pasting and `copy /a`


@dataclass
class Imported:
    """How many entries were new, how many entries went to the archive, and why any were left out."""

    added: int = 0
    archived: int = 0
    refused: list[str] = field(default_factory=list)


def export(writer: Writer, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not an empty folder.")
    with reading(writer.database, writer.user) as rows:
        entries = {target: list(rows.items(target).values()) for target in TARGETS}
        skills, changes = listing(rows, whole=True), rows.changes("TRUE")
    whole = {
        "version": VERSION,
        "user_id": writer.user,
        "entries": {target: [asdict(entry) for entry in found] for target, found in entries.items()},
        "skills": [asdict(skill) for skill in skills],
        "changes": [asdict(change) for change in reversed(changes)],
        "messages": writer.index.export(writer.user),
    }
    files = {f"{target.upper()}.md": joined(found) for target, found in entries.items()}
    files |= {f"skills/{skill.name}/{path}": text for skill in skills for path, text in skill.files.items()}
    files["export.json"] = json.dumps(whole, ensure_ascii=False, indent=1, default=datetime.isoformat)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def import_files(writer: Writer, path: Path) -> Imported:
    # Every file is read before any is stored, so an unreadable one leaves memory as it was.
    texts = {file: (target, split(read_text(file))) for file, target in _find(path).items()}
    result = Imported()
    for file, (target, entries) in texts.items():
        _import(writer, file.name, target, entries, result)
    return result


def read_text(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Refused(f"{file} is over the limit of {MAX_BYTES:,} bytes.")
    if is_binary(data):
        raise Refused(f"{file} is not a text file.")
    if not (decoded := decode(data)).sure:
        raise Refused(f"The encoding of {file} is unclear. Save it as UTF-8.")
    return decoded.text.translate(_STRAYS)


def _find(path: Path) -> dict[Path, Target]:
    if not path.exists():
        raise FileNotFoundError(f"{path} doesn't exist.")
    folder = path / "memories" if (path / "memories").is_dir() else path
    files = sorted(folder.iterdir()) if folder.is_dir() else [path]
    found = {file: target for file in files for target in TARGETS if file.name.lower() == f"{target}.md"}
    if not found:
        raise FileNotFoundError(f"{path} is neither a USER.md or MEMORY.md, nor a folder that holds one.")
    return found


def _import(writer: Writer, name: str, target: Target, texts: list[str], result: Imported) -> None:
    def plan(rows: Rows) -> Draft:
        items = rows.items(target)
        archived = {message.message_id for message in writer.index.read(writer.user, ARCHIVE)}
        fresh = []
        for number, text in enumerate(texts, 1):
            try:
                if not added({}, [text], None).keys() & archived:
                    fresh.append(text)
            except Refused as refusal:
                result.refused.append(f"{name}, entry {number}: {refusal}")
        result.added += len(set(map(fingerprint, fresh)) - items.keys())
        return Draft(target, added(items, fresh, None))

    if change := writer.write(plan):
        result.archived += len(change.archived)
