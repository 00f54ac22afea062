"""Programs and scripts written for the release keep working: its names and flags take additions only."""

import json
import os
import subprocess
import sys

from benthic.cli.app import app
from tests.released.stored import RELEASE, flags
from tests.support.api import breaks
from tests.support.providers import ModelServer

INTERFACE = RELEASE / "interface"
# Pages share one interpreter, which is slow to start. It isn't ours, since examples register profiles.
RUN_PAGES = """
import os, pathlib, runpy, sys
for page in map(pathlib.Path, sys.argv[2:]):
    folder = pathlib.Path(sys.argv[1], page.stem)
    folder.mkdir()
    os.chdir(folder)
    runpy.run_path(str(page))
"""


def test_every_released_name_and_parameter_remains():
    assert list(breaks(json.loads((INTERFACE / "public_api.json").read_text()), "benthic")) == []


def test_every_released_command_and_flag_remains_and_none_became_required():
    now = flags(app)
    for command, words in json.loads((INTERFACE / "flags.json").read_text()).items():
        old, new = words.split(), now[command].split()
        assert {word.rstrip("!") for word in old} <= {word.rstrip("!") for word in new}, command
        assert {word for word in new if word.endswith("!")} <= set(old), command


def test_the_released_docs_examples_run(tmp_path, postgres_url):
    pages = sorted(INTERFACE.glob("*.md.txt"))
    assert pages
    with ModelServer(lambda _: "Done.") as server:
        environment = os.environ | {"DATABASE_URL": postgres_url}
        for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            environment |= {f"{provider}_API_KEY": "key", f"{provider}_BASE_URL": server.url + path}
        command = [sys.executable, "-c", RUN_PAGES, tmp_path, *pages]
        ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
