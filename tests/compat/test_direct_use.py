import json
import subprocess
from pathlib import Path

PROGRAM = Path(__file__).with_name("direct_use.py")


def test_a_program_that_calls_hooks_and_tools_sees_the_same_on_both(real_python, with_both, tmp_path):
    theirs = json.loads(subprocess.check_output([real_python, PROGRAM, tmp_path]))
    assert json.loads(with_both("-m", "benthic.compat", PROGRAM, tmp_path)) == theirs
    assert theirs["long_output_stays_in_the_sandbox"] == [30000, 3, True, True]
