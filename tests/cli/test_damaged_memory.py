import sqlite3

import pytest

from benthic import create_deep_agent
from benthic.memory import Learning
from benthic.testing import ScriptedModel
from tests.support.command import served_by
from tests.support.providers import ModelServer


@pytest.fixture(params=[0, 4096], ids=["all of it", "after the first page"])
def damaged(request, benthic_home):
    with Learning(benthic_home / "memory") as learning:
        learning.of().review_errors()
    file = benthic_home / "memory/memory.sqlite"
    data = file.read_bytes()
    file.write_bytes(data[: request.param].ljust(len(data), b"x"))
    return file


def test_a_run_names_the_file_and_the_way_out(run, damaged):
    with Learning(damaged.parent) as learning, pytest.raises(sqlite3.DatabaseError) as caught:
        run(create_deep_agent(ScriptedModel(["Hello."]), learning=learning), "Hi", "1")
    assert str(damaged) in str(caught.value) and "move it away" in str(caught.value)


def test_the_command_and_doctor_name_them_and_the_way_out_works(benthic, damaged):
    with ModelServer(lambda _: "OK") as server:
        ran = benthic("run", "Hi", "--thread", "t", *served_by(server, learning=True))
        doctor = benthic("doctor", *served_by(server))
        for status, text in ((ran.status, ran.err), (doctor.status, doctor.out)):
            assert status == 1 and str(damaged) in text and "move it away" in text
        for file in damaged.parent.glob("memory.sqlite*"):
            file.unlink()
        assert benthic("run", "Hi", "--thread", "t", *served_by(server, learning=True)).status == 0
