import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest

from benthic._core.io import SYNC, drive
from benthic._files.files import Files
from benthic.backends import FilesystemBackend
from benthic.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from benthic.testing import BackendConformance
from tests.support.file_model import check_against_dict
from tests.support.rewinding import check_a_turn_and_its_rewind
from tests.support.sandboxes import HostShell, busybox_folder, rooted


class Narrow(HostShell):
    """Refuses long commands, cuts the middle out of long output, and talks like a terminal."""

    def execute(self, command):
        if len(command) > 1000:
            raise RuntimeError("413: the command is too long")
        output = super().execute(command).output.replace("\n", "\r\n")
        if len(output) > 2000:
            output = output[:1000] + "\n[cut]\n" + output[-1000:]
        return ExecuteResponse(f"Welcome!\n$ {command}\n{output}")


@pytest.fixture(scope="module")
def busybox(tmp_path_factory):
    return busybox_folder(tmp_path_factory.mktemp("busybox"))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture(params=["gnu", "busybox"])
def sandbox(request, tmp_path, root, busybox):
    yield rooted(HostShell(tmp_path, busybox if request.param == "busybox" else None), root)
    assert not list(tmp_path.rglob(".benthic-*"))


class TestConformance(BackendConformance):
    strict = True

    @pytest.fixture
    def backend(self, tmp_path, root, busybox):
        """GNU's tools are covered by BubblewrapSandbox, which runs the same scripts."""
        yield rooted(HostShell(tmp_path, busybox), root)
        assert not list(tmp_path.rglob(".benthic-*"))


def test_random_operations_agree_with_a_dict(tmp_path, busybox):
    shell = HostShell(tmp_path, busybox)
    check_against_dict(lambda: nullcontext(rooted(shell, tmp_path / uuid.uuid4().hex)), examples=10)


def test_a_turn_and_its_rewind(tmp_path, root, busybox, run):
    check_a_turn_and_its_rewind(HostShell(tmp_path, busybox), run, tmp_path, str(root))


def test_low_limits_on_commands_and_output_lose_nothing(tmp_path, root):
    sandbox = rooted(Narrow(tmp_path), root)
    text = "".join(f"line {number} 你好\n" for number in range(600))
    assert sandbox.write("/a.txt", text).error is None
    assert sandbox.edit("/a.txt", "line 599", "last").occurrences == 1
    assert sandbox.read("/a.txt").file_data["content"] == text.replace("line 599", "last")
    assert len(sandbox.grep("你好").matches) == 600
    for number in range(100):
        (root / f"{number}.py").touch()
    assert len(sandbox.ls("/").entries) == 101
    assert len(sandbox.glob("*.py").matches) == 100
    assert not list(tmp_path.rglob(".benthic-*"))


def test_a_lost_answer_is_an_error_and_the_change_is_not_repeated(tmp_path, root):
    class Flaky(HostShell):
        def execute(self, command):
            response = super().execute(command)
            if "mv -f" in command:
                raise ConnectionError("reset")
            return response

    sandbox = rooted(Flaky(tmp_path), root)
    (root / "a").write_text("x")
    assert "ConnectionError: reset" in sandbox.edit("/a", "x", "xx").error
    assert (root / "a").read_text() == "xx"


def test_a_sandbox_that_is_down_says_why(tmp_path):
    class Down(HostShell):
        def execute(self, command):
            return ExecuteResponse("container is not running", 1)

    sandbox = Down(tmp_path)
    for result in (sandbox.read("/a"), sandbox.write("/a", "x"), sandbox.ls("/"), sandbox.grep("x")):
        assert "container is not running" in result.error


def test_a_subclass_may_move_large_files_itself_or_defer_to_the_base(tmp_path):
    class Native(HostShell):
        def upload_files(self, files):
            return [Path(path).write_bytes(data) and FileUploadResponse(path) for path, data in files]

        def download_files(self, paths):
            return [FileDownloadResponse(path, Path(path).read_bytes()) for path in paths]

    class Deferring(HostShell):
        def upload_files(self, files):
            return super().upload_files(files)

    for kind in (Native, Deferring):
        (folder := tmp_path / kind.__name__).mkdir()
        sandbox = kind(folder)
        assert sandbox.write(f"{folder}/a", "x" * 1_500_000 + "y").error is None
        assert sandbox.edit(f"{folder}/a", "y", "z").error is None
        assert (folder / "a").read_text() == "x" * 1_500_000 + "z"
        assert (sandbox.sent + sandbox.received < 500_000) == (kind is Native)


def test_paging_and_searching_leave_the_data_where_it_is(sandbox, root):
    (root / "big.log").write_text("".join(f"entry {number}\n" for number in range(300_000)))
    for number in range(100):
        (root / f"{number}.txt").write_text("some words\n" * 2000)
    sandbox.ls("/")
    sandbox.received = sandbox.calls = 0
    page = sandbox.read("/big.log", 250_000, 2)
    assert (page.file_data["content"], page.total_lines) == ("entry 250000\nentry 250001", 300_000)
    assert sandbox.grep("entry 299999").matches == [
        {"path": "/big.log", "line": 300_000, "text": "entry 299999"}
    ]
    assert sandbox.received < 50_000
    assert sandbox.calls < 12


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n"), ("gbk", "\n")],
)
def test_large_files_give_the_same_answers_as_on_disk(sandbox, root, encoding, end):
    rows = [f"Row {number} 今天天气很好\f, and some padding to make it long" for number in range(12_000)]
    (root / "a.txt").write_bytes(end.join(rows).encode(encoding))
    disk = FilesystemBackend(root)
    for offset in (0, 11_998):
        ours, theirs = sandbox.read("/a.txt", offset, 3), disk.read("/a.txt", offset, 3)
        assert ours.file_data["content"] == theirs.file_data["content"].removesuffix("\n")
        assert (ours.next_offset, ours.version) == (theirs.next_offset, theirs.version)
    for pattern, options in [
        ("row 777 今天", {"ignore_case": True, "context_lines": 2}),
        (r"^Row (0|11999) ", {"regex": True}),
    ]:
        found = sandbox.grep(pattern, **options)
        assert found.matches
        assert found == disk.grep(pattern, **options)


def test_text_after_a_stray_nul_is_found(sandbox, root):
    (root / "a.csv").write_text("name,city,amount\nZoë\0,Köln,1234.50\nlast,Paris,7\n")
    for word in ("Köln", "1234"):
        assert [one["line"] for one in sandbox.grep(word).matches] == [2]


def test_a_streamed_read_says_when_the_encoding_is_a_guess(sandbox, root):
    (root / "a").write_bytes(b"caf\xe9 and padding\r" * 200_000)
    assert sandbox.read("/a", 0, 1).note == FilesystemBackend(root).read("/a", 0, 1).note is not None


def test_odd_names(sandbox, root):
    for name in ("new\nline", "-n", "a: b", "*", " "):
        assert sandbox.write(f"/d/{name}", "needle").error is None
    (root / "d" / os.fsdecode(b"caf\xe9")).write_text("needle")
    disk = FilesystemBackend(root)
    assert len(sandbox.grep("needle").matches) == 6
    assert sandbox.grep("needle") == disk.grep("needle")
    assert [one["path"] for one in sandbox.ls("/d").entries] == [one["path"] for one in disk.ls("/d").entries]
    assert sandbox.read("/d/caf\ufffd").file_data["content"] == "needle"


def test_an_edit_keeps_the_mode_and_both_kinds_of_link(sandbox, root):
    (root / "a").write_text("one")
    (root / "a").chmod(0o751)
    (root / "soft").symlink_to("a")
    assert sandbox.edit("/soft", "one", "two").error is None
    (root / "hard").hardlink_to(root / "a")
    assert sandbox.edit("/a", "two", "three").error is None
    assert (root / "hard").read_text() == "three"
    assert (root / "a").stat().st_mode & 0o777 == 0o751
    assert "/a" in drive(Files(sandbox).aliases(SYNC, "/soft"))
    assert sandbox.delete("/soft").error is None
    assert sorted(os.listdir(root)) == ["a", "hard"]


def test_a_failed_write_leaves_the_old_content(tmp_path, root):
    class Full(HostShell):
        def execute(self, command):
            return super().execute(f"trap '' XFSZ; ulimit -f 2; {command}")

    sandbox = rooted(Full(tmp_path), root)
    sandbox.write("/a", "old")
    assert "too large" in sandbox.write("/a", "x" * 5000, overwrite=True).error
    assert [(path.name, path.read_text()) for path in root.iterdir()] == [("a", "old")]


def test_a_pipe_is_refused_rather_than_waited_for(sandbox, root):
    os.mkfifo(root / "pipe")
    assert "not a regular file" in sandbox.read("/pipe").error
    assert sandbox.grep("x").matches == []


def test_separate_clients_lose_no_edit(sandbox, root):
    sandbox.write("/a", "end")

    def add(number):
        client = object.__new__(HostShell)  # so that it shares no lock with the others
        vars(client).update(vars(sandbox))
        return client.edit("/a", "end", f"{number} end").error

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(add, range(12))) == {None}
    assert sorted(map(int, (root / "a").read_text().split()[:-1])) == list(range(12))


def test_a_lock_left_by_a_killed_writer_expires(tmp_path, root, busybox):
    sandbox = rooted(HostShell(tmp_path, busybox), root)
    (root / ".benthic-lock").mkdir()
    os.utime(root / ".benthic-lock", (0, 0))
    assert sandbox.write("/a", "x").error is None
    assert [one["path"] for one in sandbox.ls("/").entries] == ["/a"]


def test_a_deleted_folder_can_be_put_back(sandbox, root):
    sandbox.execute(f"cd {root}; mkdir -p d/empty; echo hi >d/run; chmod 750 d/run; ln -s run d/link")
    files = Files(sandbox)
    saved = drive(files.capture(SYNC, "/d", follow=False))
    assert saved == drive(Files(FilesystemBackend(root)).capture(SYNC, "/d", follow=False))
    assert sandbox.delete("/d").error is None
    assert {drive(files.restore(SYNC, path, entry)) for path, entry in saved.items()} == {None}
    assert drive(files.capture(SYNC, "/d", follow=False)) == saved


def test_long_output_can_stay_in_the_sandbox(sandbox, root):
    def run(command, **options):
        return sandbox.execute_with_offload(command, "/out/log", max_inline_bytes=50, **options)

    assert not run("seq 100").offloaded
    sandbox.enable_capture_offload = True
    assert run("echo 'hi' >&2; exit 2").response == ExecuteResponse("hi\n", 2)
    assert not (root / "out/log").exists()
    long = run("seq 100; exit 3")
    assert long.offloaded and long.preview_has_truncation_marker
    assert long.response == ExecuteResponse(
        "1\n2\n3\n4\n5\n... [90 lines truncated] ...\n96\n97\n98\n99\n100\n", 3
    )
    assert sandbox.read("/out/log").total_lines == 100
    assert run("printf %0200d 1").response.output == "1".zfill(200)
    capped = run("seq 100000", max_capture_bytes=100).response
    assert (capped.exit_code, capped.truncated, (root / "out/log").stat().st_size) == (0, True, 100)
    assert asyncio.run(sandbox.aexecute_with_offload("seq 99", "/o", max_inline_bytes=9, timeout=5)).offloaded
