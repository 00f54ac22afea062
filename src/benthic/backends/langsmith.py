"""A sandbox hosted by LangSmith."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from benthic._backend_core import results
from benthic._backend_core.output import Capture, respond
from benthic._backend_core.results import FAILURES
from benthic._backend_core.signatures import accepted
from benthic.backends._shell.process import stopping
from benthic.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from benthic.backends.sandbox import MAX_BINARY_BYTES as MAX_BINARY_BYTES
from benthic.backends.sandbox import MAX_OUTPUT_BYTES as MAX_OUTPUT_BYTES
from benthic.backends.sandbox import BaseSandbox
from benthic.text.paths import PathError

if TYPE_CHECKING:
    from langsmith.sandbox import Sandbox

_OUTPUT_BYTES = 1_000_000


class LangSmithSandbox(BaseSandbox):
    """Wraps a `langsmith.sandbox.Sandbox`, which stays yours to create and to delete."""

    enable_capture_offload = True

    def __init__(self, sandbox: "Sandbox") -> None:
        super().__init__()
        self._sandbox = sandbox
        self._default_timeout = 30 * 60

    @property
    def id(self) -> str:
        return self._sandbox.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        from langsmith.sandbox import CommandHandle, CommandTimeoutError

        seconds = self._default_timeout if timeout is None else timeout
        # A handle can be killed, and gives the output before a time-out. Not every client has them.
        run = self._sandbox.run(
            command, timeout=seconds, **accepted(self._sandbox.run, rest=False, wait=False)
        )
        streams = {"stdout": Capture(_OUTPUT_BYTES), "stderr": Capture(_OUTPUT_BYTES)}
        if isinstance(run, CommandHandle):
            try:
                with stopping(run.kill):
                    for chunk in run:
                        streams[chunk.stream].add(chunk.data.encode(errors="replace"))
            except CommandTimeoutError:
                return respond(streams["stdout"], streams["stderr"], 0, timeout=seconds)
            run = run.result
        output = "\n".join(filter(None, (run.stdout, run.stderr)))
        if len(output) > _OUTPUT_BYTES:
            out, err = (
                Capture(_OUTPUT_BYTES, text.encode(errors="replace")) for text in (run.stdout, run.stderr)
            )
            return respond(out, err, run.exit_code)
        return ExecuteResponse(output, run.exit_code)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, data) in zip(responses, files, strict=True):
            with _reporting(response):
                self._check_size(len(data))
                self._sandbox.write(self._remote(path), data)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            with _reporting(response):
                response.content = self._sandbox.read(self._remote(response.path))
        return responses

    async def aclose(self) -> None:
        """Does nothing: async calls use the wrapped sandbox's own client."""

    def _remote(self, path: str) -> str:
        if not path.startswith("/"):
            raise PathError(path)
        return self._real(self._locate(path))


@contextmanager
def _reporting(response: Any) -> Iterator[None]:
    from langsmith.sandbox import ResourceNotFoundError, SandboxClientError

    try:
        yield
    except ResourceNotFoundError:
        response.error = "file_not_found"
    except SandboxClientError as error:
        known = {"is a directory": "is_directory", "permission denied": "permission_denied"}
        response.error = next(
            (code for words, code in known.items() if words in str(error).lower()), str(error)
        )
    except FAILURES as error:
        response.error = results.code(error)
