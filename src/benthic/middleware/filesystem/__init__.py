"""The file tools, their permissions, and moving what is too large for a prompt into files."""

from benthic._backend_core.rules import FilesystemOperation, FilesystemPermission
from benthic._backend_core.state import FilesState as FilesystemState
from benthic.backends.protocol import DEFAULT_GREP_TIMEOUT as GLOB_TIMEOUT
from benthic.backends.protocol import FileData
from benthic.backends.utils import sanitize_tool_call_id

from ._execute import EXECUTE_TOOL_DESCRIPTION
from ._execute import Execute as ExecuteSchema
from ._middleware import FilesystemMiddleware, supports_execution
from ._offload import TOO_LARGE_HUMAN_MSG, TOO_LARGE_TOOL_MSG
from ._results import (
    EMPTY_CONTENT_WARNING,
    GLOB_TRUNCATION_NOTE,
    GLOB_UNREADABLE_NOTE,
    GREP_TRUNCATION_NOTE,
    NO_LINES_REQUESTED_WARNING,
    NUM_CHARS_PER_TOKEN,
    READ_FILE_TRUNCATION_MSG,
)
from ._results import MAX_MEDIA_BYTES as MAX_VIDEO_INPUT_BYTES
from ._search import (
    GLOB_TOOL_DESCRIPTION,
    GREP_GLOB_DESCRIPTION,
    GREP_OUTPUT_MODE_DESCRIPTION,
    GREP_TOOL_DESCRIPTION,
)
from ._search import Glob as GlobSchema
from ._search import Grep as GrepSchema
from ._tools import (
    DEFAULT_READ_LIMIT,
    DEFAULT_READ_OFFSET,
    DELETE_TOOL_DESCRIPTION,
    EDIT_FILE_TOOL_DESCRIPTION,
    LIST_FILES_TOOL_DESCRIPTION,
    READ_FILE_TOOL_DESCRIPTION,
    TOOLS_EXCLUDED_FROM_EVICTION,
    WRITE_FILE_TOOL_DESCRIPTION,
    FsToolName,
)
from ._tools import Delete as DeleteSchema
from ._tools import Edit as EditFileSchema
from ._tools import Ls as LsSchema
from ._tools import Read as ReadFileSchema
from ._tools import Write as WriteFileSchema

__all__ = [
    "DEFAULT_READ_LIMIT",
    "DEFAULT_READ_OFFSET",
    "DELETE_TOOL_DESCRIPTION",
    "EDIT_FILE_TOOL_DESCRIPTION",
    "EMPTY_CONTENT_WARNING",
    "EXECUTE_TOOL_DESCRIPTION",
    "GLOB_TIMEOUT",
    "GLOB_TOOL_DESCRIPTION",
    "GLOB_TRUNCATION_NOTE",
    "GLOB_UNREADABLE_NOTE",
    "GREP_GLOB_DESCRIPTION",
    "GREP_OUTPUT_MODE_DESCRIPTION",
    "GREP_TOOL_DESCRIPTION",
    "GREP_TRUNCATION_NOTE",
    "LIST_FILES_TOOL_DESCRIPTION",
    "MAX_VIDEO_INPUT_BYTES",
    "NO_LINES_REQUESTED_WARNING",
    "NUM_CHARS_PER_TOKEN",
    "READ_FILE_TOOL_DESCRIPTION",
    "READ_FILE_TRUNCATION_MSG",
    "TOOLS_EXCLUDED_FROM_EVICTION",
    "TOO_LARGE_HUMAN_MSG",
    "TOO_LARGE_TOOL_MSG",
    "WRITE_FILE_TOOL_DESCRIPTION",
    "DeleteSchema",
    "EditFileSchema",
    "ExecuteSchema",
    "FileData",
    "FilesystemMiddleware",
    "FilesystemOperation",
    "FilesystemPermission",
    "FilesystemState",
    "FsToolName",
    "GlobSchema",
    "GrepSchema",
    "LsSchema",
    "ReadFileSchema",
    "WriteFileSchema",
    "sanitize_tool_call_id",
    "supports_execution",
]
