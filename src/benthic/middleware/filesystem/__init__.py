"""The file tools, their permissions, and moving what is too large for a prompt into files."""

from benthic.backends._state_files import FilesState as FilesystemState
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT as GLOB_TIMEOUT
from benthic.backends.protocol import FileData

from ._arguments import DEFAULT_READ_LIMIT, DEFAULT_READ_OFFSET, FsToolName
from ._middleware import FilesystemMiddleware, supports_execution
from ._permissions import FilesystemOperation, FilesystemPermission
from ._results import EMPTY_CONTENT_WARNING, NUM_CHARS_PER_TOKEN
from ._results import MAX_MEDIA_BYTES as MAX_VIDEO_INPUT_BYTES

__all__ = [
    "DEFAULT_READ_LIMIT",
    "DEFAULT_READ_OFFSET",
    "EMPTY_CONTENT_WARNING",
    "GLOB_TIMEOUT",
    "MAX_VIDEO_INPUT_BYTES",
    "NUM_CHARS_PER_TOKEN",
    "FileData",
    "FilesystemMiddleware",
    "FilesystemOperation",
    "FilesystemPermission",
    "FilesystemState",
    "FsToolName",
    "supports_execution",
]
