"""The run's learned skills as read-only folders, so that every worker's file tools see them."""

from contextlib import suppress

from benthic.backends.base import BaseBackend, Blob, Kind
from benthic.backends.protocol import FileInfo, ReadResult
from benthic.memory._identity import Identity, configured_thread
from benthic.memory._storage import skills
from benthic.memory._storage.database import Database
from benthic.memory._storage.records import SKILLS, Refused
from benthic.memory._storage.tables import reading, writing

FOLDER = "/learned-skills/"
_READ_ONLY = "learned skills are changed only with the skill_manage tool"


class LearnedSkills(BaseBackend):
    def __init__(self, database: Database, identity: Identity) -> None:
        super().__init__()
        self._database, self._identity = database, identity

    def get_blob(self, path: str) -> Blob | None:
        name, file = _parts(path)
        with reading(self._database, self._identity.user()) as rows:
            try:
                _, files = skills.locate(rows, name, self._identity.project())
            except Refused:
                return None
        return Blob(files[file].text.encode()) if file in files else None

    def scan_blobs(self, folder: str) -> list[FileInfo]:
        with reading(self._database, self._identity.user()) as rows:
            files: list[FileInfo] = [
                {
                    "path": f"{FOLDER}{skill.name}/{file}",
                    "is_dir": False,
                    "size": len(entry.text.encode()),
                    "modified_at": entry.at.isoformat(),
                }
                for skill in skills.visible(rows, self._identity.project())
                for file, entry in rows.items(SKILLS + skill.name, skill.project).items()
            ]
        return [file for file in files if file["path"].startswith(folder)]

    def _kind(self, path: str) -> Kind | None:
        return "folder" if path + "/" == FOLDER else super()._kind(path)

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        result = super()._read(path, offset, limit)
        name, _ = _parts(path)
        with writing(self._database, self._identity.user()) as rows, suppress(Refused):
            project, _ = skills.locate(rows, name, self._identity.project())
            rows.note_skill_read(name, project, configured_thread())
        return result

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        raise PermissionError(_READ_ONLY)

    def remove_blobs(self, path: str, kind: Kind) -> None:
        raise PermissionError(_READ_ONLY)


def _parts(path: str) -> tuple[str, str]:
    name, _, file = path.removeprefix(FOLDER).partition("/")
    return name, file
