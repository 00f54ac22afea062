"""The real `harbor run`, on our own task and environment, with a scripted model behind the OpenAI client."""

import json
import re
from pathlib import Path

import pytest

from benthic.testing import call
from tests.support.providers import ModelServer
from tests.support.services import program


@pytest.fixture
def trial(in_harbor, validate, tmp_path):
    """Runs the task. Gives Harbor's result, the trajectory, and the model's requests."""
    program("bwrap", "apt-get install bubblewrap")

    def run(script, *flags):
        with ModelServer(script) as server:
            in_harbor(
                *["harbor", "run", "-p", Path(__file__).with_name("task"), "-o", "jobs", *flags],
                *["-a", "benthic.cli.harbor:BenthicAgent", "-m", "openai/gpt-4.1"],
                *["--ak", f"api_base={server.url}/v1", "--env", "bubblewrap_environment:Bubblewrap"],
            )
        (path,) = tmp_path.glob("jobs/*/*/result.json")
        result, trajectory = json.loads(path.read_text()), path.parent / "agent/trajectory.json"
        assert trajectory.exists(), result["exception_info"]
        validate(trajectory)
        return result, json.loads(trajectory.read_text()), server.requests

    return run


def test_a_task_is_solved_verified_and_recorded(trial):
    result, trajectory, requests = trial(
        [
            call("read_file", file_path="greet.sh"),
            call("edit_file", file_path="/app/greet.sh", old_string="Helo", new_string="Hello"),
            call("write_file", file_path="/app/broken.json", content="{"),
            call("execute", command="echo begun; sleep 60", timeout=1),
            call("execute", command="seq 300000"),
            call("task", subagent_type="general-purpose", description="Save the greeting."),
            call("execute", command="sh greet.sh > greeting.txt"),
            "Saved.",
            *["Fixed."] * 3,
        ]
    )
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    read, _, broken, slow, long, _ = [
        step["observation"]["results"][0]["content"] for step in trajectory["steps"] if "observation" in step
    ]
    prompt = requests[0].messages[0].text
    assert "a coding agent" in prompt and "greet.sh" in prompt
    assert re.search(r"1\W+echo .Helo", read) and "JSON" in broken
    assert "begun" in slow and "timed out" in slow and "300000" in long
    assert len(trajectory["subagent_trajectories"]) == 1
    totals = trajectory["final_metrics"]
    assert totals["extra"]["model_calls"] == len(requests)
    assert result["agent_result"]["n_input_tokens"] == totals["total_prompt_tokens"] > 0
    assert result["agent_result"]["cost_usd"] > 0


def test_a_run_that_is_out_of_time_keeps_its_trajectory_and_usage(trial):
    result, trajectory, _ = trial([call("execute", command="sleep 100")], "--agent-timeout-multiplier", "0.1")
    assert result["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert result["verifier_result"]["rewards"] == {"reward": 0}
    assert trajectory["steps"][-1]["tool_calls"][0]["arguments"] == {"command": "sleep 100"}
    assert result["agent_result"]["n_input_tokens"] > 0
