import fcntl
import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import pytest

from benthic._core.io import SYNC, drive
from benthic._files.files import Files
from benthic.backends import FilesystemBackend
from benthic.backends._disk import search
from benthic.backends._disk import writing as _disk
from tests.support.services import program


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a.txt").write_text("old")
    (tmp_path / "outside.txt").write_text("private")
    return tmp_path / "root"


@pytest.fixture(params=["unnamed drafts", "named drafts"])
def backend(root, request, monkeypatch):
    if request.param == "named drafts":
        monkeypatch.setattr(_disk, "_PROC", None)
    return FilesystemBackend(root)


def found(result):
    return [one["path"] for one in result.matches]


def test_mode_and_links_survive_a_change(backend, root):
    (root / "a.txt").chmod(0o751)
    (root / "soft").symlink_to("a.txt")
    assert backend.edit("/soft", "old", "new").error is None
    (root / "hard").hardlink_to(root / "a.txt")
    for text in ("a longer text", "x"):
        assert backend.write("/soft", text, overwrite=True).error is None
        assert (root / "hard").read_text() == (root / "a.txt").read_text() == text
    assert (root / "soft").is_symlink() and (root / "a.txt").stat().st_mode & 0o777 == 0o751
    assert sorted(os.listdir(root)) == ["a.txt", "hard", "soft"]


@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_write_that_runs_out_of_room_changes_nothing(backend, root, hard_linked):
    if hard_linked:
        (root.parent / "hard").hardlink_to(root / "a.txt")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        errors = [backend.write(path, "x" * 5000, overwrite=True).error for path in ("/a.txt", "/new/b.txt")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert errors == [f"Error writing '{path}': File too large" for path in ("/a.txt", "/new/b.txt")]
    assert os.listdir(root) == ["a.txt"] and (root / "a.txt").read_text() == "old"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no unnamed files")
def test_a_kill_during_a_write_leaves_the_old_content_and_nothing_else(root):
    code = """if True:
        import os, sys
        from benthic.backends import FilesystemBackend
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        FilesystemBackend(sys.argv[1]).write("/a.txt", "new", overwrite=True)"""
    assert subprocess.run([sys.executable, "-c", code, root], check=False).returncode == -signal.SIGKILL
    assert os.listdir(root) == ["a.txt"] and (root / "a.txt").read_text() == "old"


def test_a_kill_does_not_tear_a_file_with_hard_links(backend, root):
    (root.parent / "hard").hardlink_to(root / "a.txt")
    code = """if True:
        import os, sys, threading
        from benthic.backends import FilesystemBackend
        write = FilesystemBackend(sys.argv[1]).write
        threading.Thread(target=lambda: write("/a.txt", "n" * 30_000_000, overwrite=True)).start()
        while os.stat(sys.argv[1] + "/a.txt").st_size == 3:
            pass
        os.killpg(0, 9)"""
    subprocess.run([sys.executable, "-c", code, root], check=False, start_new_session=True, timeout=60)
    with open(root.parent / "hard", "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        data = file.read()
    assert len(data) == data.count(b"n") == 30_000_000


def test_a_link_out_of_the_root_leads_nowhere_but_can_be_deleted(backend, root):
    (root / "file").symlink_to(root.parent / "outside.txt")
    (root / "up").symlink_to(root.parent)
    (root / "dangling").symlink_to(root.parent / "none")
    for path in ("/file", "/up/outside.txt", "/dangling"):
        for result in (
            backend.read(path),
            backend.write(path, "x", overwrite=True),
            backend.edit(path, "private", "x"),
            backend.grep("private", path),
        ):
            assert "outside the root" in result.error and str(root.parent) not in result.error
    assert backend.delete("/up/outside.txt").error and backend.ls("/up").error
    assert found(backend.glob("**/*")) == ["/a.txt"] and found(backend.grep("private")) == []
    assert [backend.delete(path).error for path in ("/file", "/up", "/dangling")] == [None] * 3
    assert sorted(os.listdir(root.parent)) == ["outside.txt", "root"] and os.listdir(root) == ["a.txt"]


def test_pipes_loops_and_undecodable_names_do_no_harm(backend, root):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / os.fsdecode(b"caf\xe9")).write_text("old")
    assert "not a regular file" in backend.read("/pipe").error and backend.read("/loop").error
    assert found(backend.grep("old")) == ["/a.txt", "/caf\ufffd"]
    assert backend.read("/caf\ufffd").file_data["content"] == "old"


def test_a_folder_of_the_users_stays_when_it_is_emptied(backend, root):
    (root / "logs").mkdir()
    backend.write("/logs/new/a.txt", "x")
    backend.delete("/logs/new/a.txt")
    assert os.listdir(root / "logs") == []


def test_a_large_file_is_paged_in_little_memory(root):
    (root / "big.log").write_bytes("第一行是中文\r\n".encode("gbk") * 2_000_000)
    backend = FilesystemBackend(root, max_file_size_mb=1)
    backend.read("/big.log")
    tracemalloc.start()
    first = backend.read("/big.log", 0, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (first.file_data["content"], first.next_offset) == ("第一行是中文\n" * 2, 2) and peak < 10_000_000
    last = backend.read("/big.log", 1_999_999)
    assert (last.total_lines, last.next_offset, last.version) == (2_000_000, None, first.version)


def test_without_virtual_mode_paths_are_the_hosts(root):
    backend = FilesystemBackend(root, virtual_mode=False)
    assert backend.read("../outside.txt").file_data["content"] == "private"
    assert found(backend.glob("*.txt", "/")) == found(backend.grep("old")) == [f"{root}/a.txt"]
    assert "root" in backend.delete(str(root.parent)).error


def test_a_deleted_tree_is_restored_with_its_modes_and_links(backend, root):
    (root / "d/empty").mkdir(parents=True)
    (root / "d/run").write_bytes(b"\0\1")
    (root / "d/run").chmod(0o700)
    (root / "d/link").symlink_to("../a.txt")
    files = Files(backend)
    assert drive(files.aliases(SYNC, "d/./link")) == ["/d/link", "/a.txt"]
    saved = drive(files.capture(SYNC, "/d", follow=False))
    backend.delete("/d")
    assert [drive(files.restore(SYNC, path, one)) for path, one in saved.items()] == [None] * 4
    assert drive(files.capture(SYNC, "/d", follow=False)) == saved and (root / "d/link").is_symlink()


@pytest.mark.parametrize(
    ("pattern", "options", "times"),
    [
        ("needle", {}, 6),
        ("NEEDLE", {"ignore_case": True}, 6),
        ("中文内容", {}, 6),
        (r"ne+dle|absent", {"regex": True}, 6),
        ("-x", {}, 0),
    ],
)
def test_ripgrep_changes_no_answer(root, monkeypatch, pattern, options, times):
    path = program("rg", "apt-get install ripgrep")
    for number in range(150):
        (root / f"-{number}.txt").write_text("hay")
    for encoding in ("utf-8", "utf-16", "utf-16-be", "utf-32", "gbk", "cp932"):
        (root / encoding).write_bytes("hay\rneedle 中文内容 日本人\r".encode(encoding))
    (root / "binary").write_bytes(b"\0\0\0\1needle")
    results = []
    for rg in (path, None):
        monkeypatch.setattr(search, "find", lambda rg=rg: rg)
        results.append(FilesystemBackend(root).grep(pattern, **options))
    assert results[0] == results[1] and [match["line"] for match in results[0].matches] == [2] * times


@pytest.mark.parametrize("options", [{}, {"glob": "*.{txt,py}"}, {"glob": "a:[b"}, {"include_ignored": True}])
def test_what_ripgrep_skips_is_still_searched(root, monkeypatch, options):
    path = program("rg", "apt-get install ripgrep")
    (root / "sub/.git").mkdir(parents=True)
    for number in range(150):
        (root / f"sub/{number}.txt").write_text("hay")
    (root / "sub/.ignore").write_text("*.py")
    (root / "sub/.gitignore").write_text("ignored.txt")
    for name in ("a.py", ".hidden.txt", "ignored.txt", ".git/config", "a:[b", "two\nlines.txt"):
        (root / "sub" / name).write_text("needle")
    (root / "sub/late.txt").write_bytes(b"hay\n" * 50_000 + b"\0\nneedle")
    results = []
    for rg in (path, None, "/bin/false", "/missing"):
        monkeypatch.setattr(search, "find", lambda rg=rg: rg)
        results.append(FilesystemBackend(root).grep("needle", "/sub", **options))
    assert results[0].matches and all(result == results[0] for result in results)


def test_grep_skips_what_git_ignores(tmp_path):
    git = program("git", "apt-get install git")
    rules = {
        ".gitignore": "*.log\n!keep.log\n/top\nbuild/\ndocs/**/tmp\nlib/**\n!lib/k\n"
        "# c\n\\#h\nsp  \n[ab].o1\n*x*y*\n",
        "sub/.gitignore": "!b.log\n/only\n*\\*\n",
        "all/.gitignore": "*\n!*/\n!*.py\n",
    }
    names = "a.log keep.log top sub/top build/a sub/build docs/tmp docs/a/b/tmp lib/a/b lib/k #h"
    names += " sp a.o1 c.o1 axby"
    names += " sub/b.log sub/c.log sub/only sub/x/only sub/s* all/a all/d/a.py .github/ci"
    for name, text in (dict.fromkeys(names.split(), "x") | rules).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    subprocess.run([git, "init", "-q"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(
        [git, "ls-files", "-oz", "--exclude-per-directory=.gitignore"], cwd=tmp_path
    )
    wanted = sorted("/" + name for name in listed.decode().split("\0") if name)
    backend = FilesystemBackend(tmp_path)
    assert sorted(set(found(backend.grep("")))) == wanted
    assert sorted(set(found(backend.grep("", "/sub")))) == [one for one in wanted if one.startswith("/sub/")]
    assert found(backend.grep("x", "/build")) == ["/build/a"]


def test_a_streamed_file_names_its_guessed_encoding_too(backend, root):
    (root / "big.txt").write_bytes(b"plain line\n" * 500_000 + "配置文件的说明\n".encode("gbk"))
    page = backend.read("/big.txt", 500_000, 1)
    assert (page.file_data["content"], page.note) == ("配置文件的说明\n", "This file was decoded as gb18030.")
