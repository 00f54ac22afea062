import pytest

from benthic.cli.session.approvals.policy import Policy
from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.providers import ModelServer


def patch(sections):
    return call("apply_patch", input=f"*** Begin Patch\n{sections}\n*** End Patch")


def run_patch(benthic, section, *flags):
    with ModelServer([patch(section), "Done."]) as server:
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


def test_the_chat_shows_a_patch_before_it_runs_and_undoes_it(project):
    (project / "a.txt").write_text("one\n")
    first = patch("*** Update File: a.txt\n@@\n-one\n+two\n*** Add File: b.txt\n+new")
    second = patch("*** Update File: b.txt\n@@\n-new\n+newer")  # it has no diff until the first has run
    flags = ["--profile", "gpt", "--no-check-work"]
    with ModelServer([[first, second], "All done."]) as server, Terminal(*served_by(server), *flags) as chat:
        chat.type("change them")
        chat.at_prompt("Allow?")
        colours = [chat.colour_of(line) for line in ("-one", "+two", "--- /dev/null", "+new")]
        assert colours == ["red", "green", "default", "green"]
        chat.type("y", "Allow?")
        chat.until(lambda: "+newer" in chat.lines, "the second patch, line by line")
        chat.type("y", "Allow?")
        chat.see("All done.")
        assert (project / "b.txt").read_text() == "newer\n"
        chat.type("/undo")
        chat.until(lambda: (project / "a.txt").read_text() == "one\n", "the undo")
        chat.at_prompt()
        assert not (project / "b.txt").exists()


@pytest.mark.parametrize(("allowed", "runs"), [("delete", True), ("edit_file", False)])
def test_a_patch_that_only_deletes_counts_as_delete(project, allowed, runs):
    patch = "*** Begin Patch\n*** Delete File: a.txt\n*** End Patch"
    assert Policy(project, tools={allowed}).allows("apply_patch", {"input": patch}) == runs
