"""Whatever the real deepagents exports is here too, with the same parameters."""

import json
import subprocess

from tests.support import api

# docs/migrating.md names each of these.
LEFT_OUT = {
    "FileType",
    "GLOB_PATHLESS_DENIED_HINT",
    "GlobBackendResult",
    "READ_FILE_VIDEO_TOOL_DESCRIPTION",
    "ReadVideoFileSchema",
    "TRUNCATION_MSG",
}


def test_every_name_and_parameter_is_accepted(real_python):
    real = json.loads(subprocess.check_output([real_python, api.__file__, "deepagents"]))
    assert "subagents=None" in real["deepagents:create_deep_agent"]
    wanted = {k: v for k, v in real.items() if k.partition(":")[2].partition(".")[0] not in LEFT_OUT}
    assert list(api.breaks(wanted, "benthic")) == [
        "deepagents.backends:FilesystemBackend: the default of max_file_size_mb was 10 and is 100"
    ]
