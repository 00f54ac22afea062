import unicodedata

import pytest

from benthic import create_deep_agent
from benthic.backends import CompositeBackend, FilesystemBackend, LocalShellBackend, StateBackend
from benthic.middleware import FilesystemMiddleware, FilesystemPermission
from benthic.testing import ScriptedModel, call
from tests.support.agents import contents, given, results
from tests.support.file_tools import Driver, put


def rule(mode, *paths, operations=("read", "write")):
    return FilesystemPermission(list(operations), list(paths), mode)


@pytest.fixture
def start(run, tmp_path):
    put(tmp_path, {"secret/.env": "KEY=1\n", "secret/.d/k": "KEY=2\n", "open/a": "KEY=none\n"})
    (tmp_path / "open/file").symlink_to("../secret/.env")
    (tmp_path / "open/folder").symlink_to("../secret")

    def start(*rules):
        return Driver(run, FilesystemMiddleware(backend=FilesystemBackend(tmp_path), permissions=list(rules)))

    return start


SPELLINGS = ["/secret/.env", "secret//.env", "/open/../secret/./.env", "\\secret\\.env", "/open/file"]


@pytest.mark.parametrize("denied", ["/secret/**", "/secret/", "/{x,sec*}/**", "/**/.env", "/open/folder/**"])
def test_a_denial_covers_every_name_of_a_file(start, tmp_path, denied):
    calls = [
        call(name, file_path=path, **args)
        for path in [*SPELLINGS, "/open/folder/.env"]
        for name, args in [
            ("read_file", {}),
            ("write_file", {"content": ""}),
            ("edit_file", {"new_string": "x", "append": True}),
            ("delete", {}),
        ]
    ]
    results = start(rule("deny", denied)).turn(calls)
    assert len(results) == 24 and all("permission denied" in result.content for result in results)
    assert (tmp_path / "secret/.env").read_text() == "KEY=1\n"


def test_searches_show_nothing_that_is_denied(start):
    driver = start(rule("deny", "/secret/**"))
    assert driver.text(call("ls", path="/")) == "['/open/']"
    assert (
        driver.text(call("grep", pattern="KEY", output_mode="content", max_count=1))
        == "/open/a:\n  1: KEY=none"
    )
    assert driver.text(call("grep", pattern="KEY=1", max_count=1)) == "No matches found"
    searches = [
        *(call("glob", pattern=pattern) for pattern in (".env", "/secret/.*", "open/folder/.*")),
        *(call("ls", path=path) for path in ("/secret", "/open/folder")),
        *(
            call("grep", pattern="KEY", path=path, output_mode="content")
            for path in ("/open/folder", "/open/file")
        ),
    ]
    for result in driver.turn(searches):
        assert ".env" not in result.content and "KEY" not in result.content


@pytest.mark.parametrize("denied", ["/secret/**", "/secret/.d/k", "/*/.d/*", "/**/k"])
def test_deleting_a_folder_answers_to_the_rules_on_what_it_holds(start, tmp_path, denied):
    folder, file = start(rule("deny", denied)).turn(
        call("delete", file_path="/secret"), call("delete", file_path="/open/a")
    )
    assert denied in folder.content and (tmp_path / "secret/.d/k").exists()
    assert file.status == "success"


def test_the_first_rule_decides(start):
    driver = start(rule("allow", "/secret/.d/**"), rule("deny", "/**"))
    assert driver.text(call("grep", pattern="KEY")) == "/secret/.d/k"
    assert "permission denied" in driver.text(call("read_file", file_path="/open/a"))
    assert driver.text(call("delete", file_path="/secret/.d")) == "Deleted /secret/.d"


def test_a_link_in_an_allowed_folder_opens_nothing_else(start):
    driver = start(rule("allow", "/open/**"), rule("deny", "/**"))
    assert "permission denied" in driver.text(call("read_file", file_path="/open/file"))
    assert "KEY=none" in driver.text(call("read_file", file_path="/open/a"))


def test_an_edit_cannot_probe_a_file_that_may_not_be_read(start):
    driver = start(rule("deny", "/secret/**", operations=["read"]))
    probe = call("edit_file", file_path="/secret/.env", old_string="KEY=", new_string="KEY=")
    assert driver.text(probe) == "Error: permission denied for read on /secret/.env"
    assert driver.turn(call("write_file", file_path="/secret/new", content=""))[0].status == "success"


@pytest.mark.parametrize(
    ("denied", "path"), [("/café/**", unicodedata.normalize("NFD", "/café/a")), ("/[id]/**", "/[id]/a")]
)
def test_names_that_only_look_different(start, denied, path):
    assert "permission denied" in start(rule("deny", denied)).text(
        call("write_file", file_path=path, content="")
    )


@pytest.mark.parametrize(
    ("decision", "said", "content"),
    [
        ({"type": "approve"}, "Successfully", "KEY=9\n"),
        ({"type": "reject", "message": "Not now."}, "Not now.", "KEY=1\n"),
        ({"type": "respond", "message": "I did it."}, "I did it.", "KEY=1\n"),
        (
            {
                "type": "edit",
                "edited_action": {
                    "name": "edit_file",
                    "args": {"file_path": "/secret/.env", "old_string": "1", "new_string": "5"},
                },
            },
            "Successfully",
            "KEY=5\n",
        ),
        (
            {"type": "edit", "edited_action": {"name": "delete", "args": {"file_path": "/open/a"}}},
            "permission denied",
            "KEY=1\n",
        ),
    ],
)
def test_an_interrupt_rule_asks_in_a_plain_agent(start, tmp_path, decision, said, content):
    driver = start(rule("interrupt", "/secret/**"), rule("deny", "/open/**"))
    assert driver.turn(call("edit_file", file_path="/secret/.env", old_string="1", new_string="9")) == []
    [request] = driver.result["__interrupt__"][0].value["action_requests"]
    assert request["diff"] == "--- /secret/.env\n+++ /secret/.env\n@@ -1,1 +1,1 @@\n-KEY=1\n+KEY=9\n"
    assert said in driver.resume(**decision)[0].content
    assert (tmp_path / "secret/.env").read_text() == content


def test_a_search_asks_only_if_it_could_reach_a_guarded_path(start):
    driver = start(rule("interrupt", "/secret/**"))
    assert driver.text(call("grep", pattern="KEY", path="/open")) == "/open/a"
    assert driver.turn(call("grep", pattern="KEY")) == []
    assert "/secret/.env" in driver.resume(type="approve")[0].content


def test_subagents_are_bound_too(run, start, tmp_path):
    task = call("task", description="Look.", subagent_type="general-purpose")
    model = ScriptedModel(
        [task, call("read_file", file_path="/secret/.env"), lambda seen: seen[-1].content, "Done."]
    )
    agent = create_deep_agent(
        model, backend=FilesystemBackend(tmp_path), permissions=[rule("deny", "/secret/**")]
    )
    assert "permission denied" in run(agent, "Go.")["messages"][2].text


def test_a_shell_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="shell"):
        FilesystemMiddleware(backend=LocalShellBackend(tmp_path), permissions=[rule("deny", "/a")])


@pytest.mark.parametrize(
    "fields",
    [
        (["read"], ["a"]),
        (["read"], ["/a/../b"]),
        (["delete"], ["/a"]),
        (["read"], "/a"),
        (["read"], ["/a"], "Deny"),
    ],
)
def test_a_rule_that_would_guard_nothing_is_refused(fields):
    with pytest.raises(ValueError, match="Permission"):
        FilesystemPermission(*fields)


@pytest.mark.parametrize("routed", [False, True])
def test_a_key_that_is_a_file_and_holds_a_denied_one_is_not_deleted(run, routed):
    backend = CompositeBackend(StateBackend(), {"/other/": StateBackend()}) if routed else None
    model = ScriptedModel([[call("delete", file_path="/a"), call("delete", file_path="/d")], "Done."])
    agent = create_deep_agent(model, backend=backend, permissions=[rule("deny", "/a/b/**", "/d/e/**")])
    state = run(agent, given(**{"a": "file", "a/b/c": "denied", "d": "only a file"}))
    assert "permission denied" in results(state)[0].text
    assert contents(state) == {"/a": "file", "/a/b/c": "denied"}
