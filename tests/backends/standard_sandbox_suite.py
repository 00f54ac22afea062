"""LangChain's own suite. It imports deepagents, so test_sandbox_standard.py runs it under the alias."""

import sys
from pathlib import Path

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from tests.support.sandboxes import HostShell

# These expect `glob` to give relative paths, or folders.
DIFFERENT = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
}


class TestBaseSandbox(SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return str(self.folder)

    @pytest.fixture(scope="class", autouse=True)
    def sandbox(self, request, tmp_path_factory):
        request.cls.folder = tmp_path_factory.mktemp("sandbox")
        sandbox = HostShell(request.cls.folder)
        sandbox.env["PATH"] = f"{Path(sys.executable).parent}:{sandbox.env['PATH']}"
        return sandbox

    @pytest.fixture(autouse=True)
    def known_differences(self, request):
        if request.node.name in DIFFERENT:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))
