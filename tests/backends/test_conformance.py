import re
import subprocess
import sys
from unittest import SkipTest

import pytest

from benthic.testing import BackendConformance
from tests.support.file_model import check_against_dict
from tests.support.places import PLACES, SixMethods, opener
from tests.support.services import ROOT


@pytest.fixture(scope="module", params=PLACES)
def opened(request):
    with opener(request.param, request) as opened:
        yield opened


class TestCoreBackends(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, opened):
        with opened() as backend:
            yield backend


class TestTheBackendInTheDocs(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL)
        (code,) = [code for code in examples if "(BaseBackend)" in code]
        names = {}
        exec(code, names)
        return names["TableBackend"](tmp_path / "empty.db")


def test_random_operations_agree_with_a_dict(opened):
    check_against_dict(opened, examples=20, steps=30)


def required_tests_that_fail(make):
    suite, failed = BackendConformance(), []
    for name in (name for name in dir(suite) if name.startswith("test_")):
        try:
            getattr(suite, name)(make())
        except AssertionError:
            failed.append(name)
        except SkipTest:
            continue
    return failed


def test_six_methods_are_enough():
    assert required_tests_that_fail(SixMethods) == []


def test_the_suite_catches_a_write_that_replaces():
    class Careless(SixMethods):
        def write(self, file_path, content):
            self.files.pop(file_path, None)
            return super().write(file_path, content)

    assert required_tests_that_fail(Careless) == ["test_write_refuses_an_existing_file"]


def test_the_suite_is_importable_without_pytest():
    code = "import sys; sys.modules['pytest'] = None; from benthic.testing import BackendConformance"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
