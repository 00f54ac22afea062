"""`/diff`, `/undo` and `/redo` after shell commands, in a pseudo-terminal and a real git repository."""

import subprocess

from benthic.testing import call
from tests.support.command import Terminal, served_by
from tests.support.providers import ModelServer
from tests.support.rewinding import shell, tree


def git(*arguments):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *author, *arguments], check=True, capture_output=True, text=True).stdout


def test_git_mv_and_sed_are_shown_undone_and_redone(project):
    def files():
        return {name: entry for name, entry in tree(project).items() if not name.startswith(".git")}

    (project / "old.py").write_text("def tide(): ...\n")
    (project / "main.py").write_text("import old\n")
    (project / "main.py").chmod(0o755)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Start")
    (project / "notes.txt").write_text("Not committed.\n")
    before = files()

    script = [shell("git mv old.py new.py"), shell("sed -i s/old/new/ main.py"), "Renamed."]
    flags = ["--mode", "everything", "--no-check-work"]
    with ModelServer(script) as server, Terminal(*served_by(server), *flags, columns=200) as chat:
        chat.type("rename it")
        chat.see("Renamed.")
        after, repository = files(), tree(project / ".git")
        assert sorted(after) == ["main.py", "new.py", "notes.txt"]

        chat.type("/diff")
        chat.see("-def tide(): ...")
        assert {"-import old", "+import new", "+def tide(): ..."} <= set(chat.lines)
        assert "notes.txt" not in chat.text

        chat.type("/undo")
        chat.see("Rewound to before: rename it")
        chat.see("What they staged or committed stays so")
        assert {"Restored old.py", "Removed new.py", "  .git: it is git's own"} <= set(chat.lines)
        assert files() == before
        chat.type("/diff")
        chat.see("No change is recorded.")

        chat.type("/redo")
        chat.see("Brought back: rename it")
        assert (files(), tree(project / ".git")) == (after, repository)
        chat.type("/diff")
        chat.until(lambda: chat.lines.count("+import new") == 2, "the diff again")
    assert git("status", "--short").splitlines() == [" M main.py", "R  old.py -> new.py", "?? notes.txt"]


def test_a_question_names_a_file_as_the_diff_does_and_changes_no_line_of_it(project):
    write = call("write_file", file_path="src/a.txt", content=f"cd {project}/src\n")
    flags = ["--no-check-work"]
    with (
        ModelServer([write, "Written."]) as server,
        Terminal(*served_by(server), *flags, columns=200) as chat,
    ):
        chat.type("write it")
        chat.type("y", "Allow?")
        chat.see("Written.")
        chat.type("/diff")
        chat.until(lambda: chat.lines.count(f"+cd {project}/src") == 2, "the diff again")
        assert chat.lines.count("+++ src/a.txt") == 2
