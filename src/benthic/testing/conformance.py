"""Tests that every backend should pass."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any
from unittest import SkipTest

from benthic._core.io import ASYNC, SYNC, drive
from benthic._files.files import Files


class BackendConformance:
    """A pytest base class. Subclass it, and supply an empty backend as the `backend` fixture.

    Only `ls`, `read`, `write`, `edit`, `glob` and `grep` are required: tests of the other methods are skipped
    if they are absent. Set `strict = True` to also require what Benthic's own backends promise.
    For a sandbox, set its `shell_root` to an empty folder inside it, which then stands for `/`.
    """

    strict = False

    def test_a_written_file_is_read_back(self, backend: Any) -> None:
        result = backend.write("/notes/a.txt", "one\ntwo")
        _equal((result.error, result.path), (None, "/notes/a.txt"))
        _equal(_lines(backend, "/notes/a.txt"), ["one", "two"])

    def test_write_refuses_an_existing_file(self, backend: Any) -> None:
        _fill(backend, {"/a.txt": "old"})
        _fails(backend.write("/a.txt", "new"), "exist")
        _equal(_lines(backend, "/a.txt"), ["old"])

    def test_the_tools_can_replace_and_append(self, backend: Any) -> None:
        _fill(backend, {"/a.txt": "old"})
        files = Files(backend)
        version = drive(files.read(SYNC, "/a.txt")).version
        _ok(drive(files.write(SYNC, "/a.txt", "new", if_version=version)))
        _fails(drive(files.write(SYNC, "/a.txt", "stale", if_version=version)), "changed")
        _ok(asyncio.run(files.append(ASYNC, "/a.txt", "\nmore")))
        _equal(_lines(backend, "/a.txt"), ["new", "more"])

    def test_a_missing_file_is_an_error_result(self, backend: Any) -> None:
        _fails(backend.read("/none.txt"), "not found")
        _fails(backend.edit("/none.txt", "a", "b"), "not found")

    def test_read_pages_by_line(self, backend: Any) -> None:
        _fill(backend, {"/a.txt": "".join(f"{number}\n" for number in range(10))})
        _equal(_lines(backend, "/a.txt", offset=3, limit=2), ["3", "4"])
        _equal(_lines(backend, "/a.txt", offset=8, limit=5), ["8", "9"])

    def test_edit_needs_one_match_unless_told(self, backend: Any) -> None:
        _fill(backend, {"/a.txt": "a.* b a.*"})
        for old in ("a.*", "absent"):
            _fails(backend.edit("/a.txt", old, "x"))
        _equal(_ok(backend.edit("/a.txt", "b", r"\1$&")).occurrences, 1)
        _equal(_ok(backend.edit("/a.txt", "a.*", "x", replace_all=True)).occurrences, 2)
        _equal(_lines(backend, "/a.txt"), [r"x \1$& x"])

    def test_ls_gives_direct_children_in_order(self, backend: Any) -> None:
        _fill(backend, {"/d/b.txt": "b", "/d/a.txt": "a", "/d/sub/c.txt": "c", "/dd/e.txt": "e"})
        for folder in ("/d", "/d/"):
            found = [
                (one["path"].rstrip("/"), bool(one.get("is_dir"))) for one in _ok(backend.ls(folder)).entries
            ]
            _equal(found, [("/d/a.txt", False), ("/d/b.txt", False), ("/d/sub", True)])

    def test_glob_gives_absolute_paths(self, backend: Any) -> None:
        _fill(backend, {"/src/x/a.py": "a", "/src/x/b.txt": "b", "/lib/y/c.py": "c"})
        _equal(sorted(_paths(backend.glob("**/*.py", "/"))), ["/lib/y/c.py", "/src/x/a.py"])
        _equal(_paths(backend.glob("**/*.py", "/src")), ["/src/x/a.py"])
        _equal(_paths(backend.glob("**/*.rs", "/")), [])

    def test_grep_is_literal_and_numbers_from_one(self, backend: Any) -> None:
        _fill(backend, {"/d/a.py": "axb\na.b\n", "/d/b.txt": "a.b\n", "/e/c.py": "a.b\n"})
        found = _ok(backend.grep("a.b", "/d", "*.py")).matches
        _equal([(one["path"], one["line"], one["text"]) for one in found], [("/d/a.py", 2, "a.b")])
        _equal(_paths(backend.grep("absent", "/")), [])

    def test_odd_names_and_content_stay_text(self, backend: Any) -> None:
        content = '\'; $(false) `x` "%s" \\ -- 你好'
        for path in ("/app/[...slug]/page.tsx", "/wait...md", "/测试.txt", "/-a b'$(x);%_.txt"):
            _fill(backend, {path: content})
            _equal(_lines(backend, path), [content])
            _equal(path in _paths(backend.grep(content, "/")), True)

    def test_async_calls_see_the_same_files(self, backend: Any) -> None:
        async def scenario() -> list[Any]:
            _ok(await ASYNC.call(backend, "write", "/a.txt", "one"))
            _ok(await ASYNC.call(backend, "edit", "/a.txt", "one", "two"))
            return [await ASYNC.call(backend, *call) for call in calls]

        calls = [("read", "/a.txt"), ("ls", "/"), ("glob", "*.txt", "/"), ("grep", "two", "/")]
        _equal(asyncio.run(scenario()), [getattr(backend, name)(*args) for name, *args in calls])
        _equal(_lines(backend, "/a.txt"), ["two"])

    def test_delete_removes_a_file_or_a_folder(self, backend: Any) -> None:
        _needs(backend, "delete")
        _fill(backend, {"/a.txt": "a", "/d/e/b.txt": "b", "/dd/c.txt": "c"})
        _ok(backend.delete("/a.txt"))
        _ok(backend.delete("/d"))
        _fails(backend.delete("/a.txt"))
        _equal(_paths(backend.glob("**/*.txt", "/")), ["/dd/c.txt"])

    def test_transfers_keep_exact_bytes(self, backend: Any) -> None:
        _needs(backend, "upload_files", "download_files")
        for data in (b"first\r\n", bytes(range(256))):
            _upload(backend, "/a.bin", data)
            found = backend.download_files(["/none", "/a.bin"])
            _equal([(one.content, one.error) for one in found], [(None, "file_not_found"), (data, None)])

    def test_files_and_folders_never_share_a_name(self, backend: Any) -> None:
        self._only_strict()
        _fill(backend, {"/d/a.txt": "a"})
        _fails(backend.write("/d", "x", overwrite=True), "is a directory")
        _fails(backend.write("/d/a.txt/b", "x"), "not a directory")
        _fails(backend.read("/d"), "is a directory")
        _fails(backend.ls("/d/a.txt"), "not_a_directory")
        for result in (backend.ls("/none"), backend.glob("*", "/none"), backend.grep("a", "/none")):
            _fails(result, "'/none': path_not_found")

    def test_bad_input_is_an_error_and_loses_nothing(self, backend: Any) -> None:
        self._only_strict()
        _fill(backend, {"/a.txt": "a"})
        for path in ("/../x", "~/x", "/a\0b", "/a" * 1500, "/" + "n" * 300):
            for result in (
                backend.read(path),
                backend.write(path, "x"),
                backend.ls(path),
                backend.delete(path),
            ):
                _fails(result)
        for root in ("", ".", "/"):
            _fails(backend.delete(root), "root")
        _fails(backend.write("/a.txt", "\ud800", overwrite=True), "surrogate")
        _fails(backend.glob("{a,b}" * 11), "limit")
        _equal(_lines(backend, "/a.txt"), ["a"])

    def test_a_name_is_found_in_either_unicode_form(self, backend: Any) -> None:
        self._only_strict()
        _fill(backend, {"/cafe\u0301/re\u0301sume\u0301.txt": "a"})
        _ok(backend.edit("/caf\xe9/r\xe9sum\xe9.txt", "a", "b"))
        _equal(len(_paths(backend.glob("/caf\xe9/r\xe9s*"))), 1)

    def test_an_edit_keeps_the_encoding_and_line_ends(self, backend: Any) -> None:
        self._only_strict()
        samples = {
            "utf-8-sig": "naïve",
            "utf-16": "你好",
            "gbk": "你好世界",
            "cp932": "こんにちは",
            "cp1252": "café",
        }
        for encoding, word in samples.items():
            _upload(backend, "/a.txt", f"a\r\nb\fc\u2028\r\n{word}\nend".encode(encoding, "ignore"))
            _equal([one["line"] for one in _ok(backend.grep(word, "/")).matches], [3])
            _equal(_lines(backend, "/a.txt", offset=2, limit=1), [word])
            _ok(backend.edit("/a.txt", "a\nb", f"{word}\nx\nb"))
            wanted = f"{word}\r\nx\r\nb\fc\u2028\r\n{word}\nend".encode(encoding, "ignore")
            _equal(backend.download_files(["/a.txt"])[0].content, wanted)

    def test_grep_options_and_what_it_skips(self, backend: Any) -> None:
        self._only_strict()
        _fill(backend, {"/.gitignore": "out/\n", "/.github/a": "1\nKey7\n3\n", "/out/b": "Key8"})
        _equal(_paths(backend.grep("Key")), ["/.github/a"])
        _equal(
            _paths(backend.grep(r"^key\d", regex=True, ignore_case=True, include_ignored=True)),
            ["/.github/a", "/out/b"],
        )
        (match,) = backend.grep("Key", context_lines=1).matches
        _equal(
            match["context_before"] + match["context_after"],
            [{"line": 1, "text": "1"}, {"line": 3, "text": "3"}],
        )
        _equal(backend.grep("Key", max_count=1, include_ignored=True).truncated, True)

    def test_threads_lose_no_edit(self, backend: Any) -> None:
        self._only_strict()
        _fill(backend, {"/a.txt": "a b c d"})
        self._together([lambda word=word: backend.edit("/a.txt", word, word.upper()) for word in "abcd"])  # type: ignore[misc]
        _equal(_lines(backend, "/a.txt"), ["A B C D"])

    def _together(self, jobs: list[Callable[[], object]]) -> None:
        from contextvars import copy_context

        threads = [threading.Thread(target=copy_context().run, args=(job,)) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _only_strict(self) -> None:
        if not self.strict:
            raise SkipTest("required only with strict = True")


def _equal(found: object, wanted: object) -> None:
    assert found == wanted, f"expected {wanted!r}, got {found!r}"


def _ok(result: Any) -> Any:
    assert result.error is None, f"expected success, got {result!r}"
    return result


def _fails(result: Any, words: str = "") -> None:
    assert result.error and words in result.error.lower(), f"expected an error with {words!r}, got {result!r}"


def _fill(backend: Any, files: dict[str, str]) -> None:
    for path, content in files.items():
        _ok(backend.write(path, content))


def _upload(backend: Any, path: str, data: bytes) -> None:
    _ok(backend.upload_files([(path, data)])[0])


def _lines(backend: Any, path: str, **window: int) -> list[str]:
    content: str = _ok(backend.read(path, **window)).file_data["content"]
    return content.removesuffix("\n").split("\n")


def _paths(result: Any) -> list[str]:
    return [one["path"] for one in _ok(result).matches if not one.get("is_dir")]


def _needs(backend: Any, *methods: str) -> None:
    if not all(map(Files(backend).can, methods)):
        raise SkipTest(f"the backend has no {' and '.join(methods)}")
