"""The running user's learned skills as read-only folders, so that every worker's file tools see them."""

from collections.abc import Callable

from benthic.backends.base import BaseBackend, Blob, Kind
from benthic.backends.protocol import FileInfo, ReadResult
from benthic.memory._storage.database import Database
from benthic.memory._storage.records import SKILLS
from benthic.memory._storage.tables import reading, writing

FOLDER = "/learned-skills/"
_READ_ONLY = "learned skills are changed only with the skill_manage tool"


class LearnedSkills(BaseBackend):
    def __init__(self, database: Database, user: Callable[[], str]) -> None:
        super().__init__()
        self._database, self._user = database, user

    def get_blob(self, path: str) -> Blob | None:
        name, file = _parts(path)
        with reading(self._database, self._user()) as rows:
            entry = rows.items(SKILLS + name).get(file)
        return None if entry is None else Blob(entry.text.encode())

    def scan_blobs(self, folder: str) -> list[FileInfo]:
        with reading(self._database, self._user()) as rows:
            files: list[FileInfo] = [
                {
                    "path": f"{FOLDER}{name}/{file}",
                    "is_dir": False,
                    "size": len(entry.text.encode()),
                    "modified_at": entry.at.isoformat(),
                }
                for name, *_ in rows.skills()
                for file, entry in rows.items(SKILLS + name).items()
            ]
        return [file for file in files if file["path"].startswith(folder)]

    def _kind(self, path: str) -> Kind | None:
        return "folder" if path + "/" == FOLDER else super()._kind(path)

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        result = super()._read(path, offset, limit)
        with writing(self._database, self._user()) as rows:
            rows.use_skill(_parts(path)[0])
        return result

    def put_blob(self, path: str, data: bytes, old: Blob | None) -> None:
        raise PermissionError(_READ_ONLY)

    def remove_blobs(self, path: str, kind: Kind) -> None:
        raise PermissionError(_READ_ONLY)


def _parts(path: str) -> tuple[str, str]:
    name, _, file = path.removeprefix(FOLDER).partition("/")
    return name, file
