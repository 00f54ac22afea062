import pytest

from benthic.testing import call
from tests.support.providers import ModelServer


def run_patch(benthic, section, *flags):
    script = [call("apply_patch", input=f"*** Begin Patch\n{section}\n*** End Patch"), "Done."]
    with ModelServer(script) as server:
        model = ["--model", "openai:gpt-5.5", "--base-url", f"{server.url}/v1"]
        return benthic("run", "go", *model, "--no-learning", "--no-check-work", *flags)


@pytest.mark.parametrize(
    ("settings", "path", "runs"),
    [
        ("", "a.txt", False),
        ('mode = "accept-edits"', "a.txt", True),
        ('mode = "accept-edits"', ".git/config", False),
        ('mode = "accept-edits"', "../outside.txt", False),
        ('mode = "plan"', "a.txt", False),
        ('allow_tools = ["write_file"]', "a.txt", True),
        ('allow_tools = ["edit_file"]', "a.txt", False),
    ],
)
def test_a_gpt_models_patch_is_held_to_the_policy(benthic, benthic_home, project, settings, path, runs):
    (benthic_home / "config.toml").write_text(settings)
    ran = run_patch(benthic, f"*** Add File: {path}\n+x")
    assert (project / path).exists() == runs
    assert (ran.status == 0) == (runs or "plan" in settings)
    assert ("+1 -0" in ran.err) == runs
