"""Backends as programs for deepagents write them: partial, async only, down, or costly to ask."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import Journal, create_deep_agent
from benthic.backends import BaseSandbox, CompositeBackend, FilesystemBackend
from benthic.backends.protocol import ExecuteResponse, FileDownloadResponse, LsResult
from benthic.middleware import SkillsMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.places import SixMethods


def results_of(state):
    return [message for message in state["messages"] if message.type == "tool"]


class AsyncShell(BaseSandbox):
    id = "async"

    async def aexecute(self, command):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        process = await asyncio.create_subprocess_shell(command, **pipes)
        output, _ = await process.communicate()
        return ExecuteResponse(output.decode(), process.returncode)


class AsyncShellWithStub(AsyncShell):
    """deepagents makes a subclass define `execute`."""

    def execute(self, command, *, timeout=None):
        raise NotImplementedError


@pytest.mark.parametrize("kind", [AsyncShell, AsyncShellWithStub])
async def test_a_sandbox_with_only_aexecute_serves_every_file_tool(kind, tmp_path):
    folder, path = str(tmp_path / "d"), str(tmp_path / "d/a.txt")
    steps = [
        call("write_file", file_path=path, content="one\n"),
        call("edit_file", file_path=path, old_string="one", new_string="two"),
        call("edit_file", file_path=path, new_string="three\n", append=True),
        call("read_file", file_path=path),
        call("ls", path=folder),
        call("glob", pattern="*.txt", path=folder),
        call("grep", pattern="three", path=folder),
        call("execute", command=f"cat {path}"),
        call("delete", file_path=folder),
    ]
    journal = Journal(tmp_path / "journal")
    agent = create_deep_agent(
        ScriptedModel([*steps, "Done."]), backend=kind(), checkpointer=InMemorySaver(), journal=journal
    )
    results = results_of(await agent.ainvoke({"messages": "Go."}, {"configurable": {"thread_id": "1"}}))
    assert [result.content for result in results if result.status == "error"] == []
    assert all("two\nthree" in results[at].content for at in (3, 7))
    assert all(path in results[at].content for at in (4, 5, 6))
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize("kind", [AsyncShell, AsyncShellWithStub])
def test_a_sync_caller_is_told_to_use_ainvoke(kind):
    model = ScriptedModel([call("read_file", file_path="/a"), "Done."])
    (result,) = results_of(create_deep_agent(model, backend=kind()).invoke({"messages": "Go."}))
    assert result.status == "error" and "use ainvoke" in result.content


def test_a_sandbox_needs_one_way_to_run_commands():
    with pytest.raises(TypeError, match="execute"):
        type("Empty", (BaseSandbox,), {"id": "empty"})()


@pytest.mark.parametrize(
    ("error", "path", "is_error"),
    [
        ("Connection refused", "/", True),
        ("Bucket not found", "/", True),
        ("Connection refused", "/x", True),
        ("No such folder", "/x", False),
    ],
)
async def test_a_default_backend_that_is_down_fails_the_listing(error, path, is_error):
    default = SixMethods()
    default.ls = lambda path: LsResult(error=error)
    composite = CompositeBackend(default, {"/x/m/": SixMethods()})
    for result in (composite.ls(path), await composite.als(path)):
        assert result.error == (error if is_error else None)
        assert bool(result.entries) is not is_error


def test_a_default_folder_that_is_yet_to_be_made_lists_the_routes(tmp_path):
    composite = CompositeBackend(FilesystemBackend(tmp_path / "new"), {"/m/": SixMethods()})
    assert [entry["path"] for entry in composite.ls("/").entries] == ["/m/"]


class Counted(SixMethods):
    def __init__(self, lines):
        self.files, self.asked = {"/f": "hit\n" * lines}, []

    def grep(self, pattern, path=None, glob=None, max_count=None):
        self.asked.append(max_count)
        return super().grep(pattern, path, glob)


@pytest.mark.parametrize(
    ("limit", "asked", "count"),
    [(2, [[2], [], []], 2), (3, [[3], [1], []], 3), (9, [[9], [7], [5]], 6), (None, [[None]] * 3, 6)],
)
@pytest.mark.parametrize("is_sync", [True, False])
async def test_grep_asks_no_route_after_its_cap(limit, asked, count, is_sync):
    backends = [Counted(2) for _ in range(3)]
    composite = CompositeBackend(backends[0], {"/g/": backends[1], "/longer/": backends[2]})
    if is_sync:
        result = composite.grep("hit", max_count=limit)
    else:
        result = await composite.agrep("hit", max_count=limit)
    assert [backend.asked for backend in backends] == asked
    assert (len(result.matches), result.truncated) == (count, count < 6)


SKILL = b"---\nname: brew\ndescription: Makes tea.\n---\nBoil the water."


class OnlySkills:
    def ls(self, path):
        return LsResult(entries=[{"path": "/skills/brew/", "is_dir": True}])

    def download_files(self, paths):
        return [
            FileDownloadResponse(path, SKILL)
            if path == "/skills/brew/SKILL.md"
            else FileDownloadResponse(path, error="file_not_found")
            for path in paths
        ]


def test_a_backend_that_only_lists_and_downloads_serves_skills(run):
    reads = [call("read_file", file_path=f"/skills/brew/{name}") for name in ("SKILL.md", "none.md")]
    model = ScriptedModel([*reads, "Done."])
    skills = SkillsMiddleware(backend=OnlySkills(), sources=["/skills/"])
    found, missing = results_of(run(create_deep_agent(model, middleware=[skills]), "Go."))
    assert "Makes tea." in model.requests[0][0].text
    assert "Boil the water." in found.content
    assert missing.status == "error" and "not found" in missing.content
