"""A Hypothesis state machine that holds a backend to a plain dict."""

import asyncio
from contextlib import ExitStack

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

NAMES = st.sampled_from(["a", "a.b", "[x]", "测 %"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda names: "/" + "/".join(names))
TEXT = st.text("ab\n\f\u2028é'", max_size=8)
WORDS = st.text("abé\n", min_size=1, max_size=2)


def check_against_dict(opened, *, examples=25, steps=25, keeps_folders=False):
    """`opened()` is a context manager that gives an empty backend, once for each example.

    With `keeps_folders`, a folder stays after its last file is deleted.
    """

    class Machine(RuleBasedStateMachine):
        @initialize(is_async=st.booleans())
        def start(self, is_async):
            self.backend, self.is_async = self.stack.enter_context(opened()), is_async

        def __init__(self):
            super().__init__()
            self.stack, self.files, self.kept = ExitStack(), {}, set()

        def teardown(self):
            with self.stack:
                if self.files:
                    found = self.call("download_files", list(self.files))
                    assert {one.path: one.content.decode() for one in found} == self.files

        def call(self, name, *args, **options):
            if self.is_async:
                return asyncio.run(getattr(self.backend, "a" + name)(*args, **options))
            return getattr(self.backend, name)(*args, **options)

        @property
        def folders(self):
            return {"/"} | self.kept | {path[:at] for path in self.files for at in slashes(path)}

        def pick(self, data, *more):
            return data.draw(st.sampled_from(sorted({*self.files, *self.folders, *more})) | PATHS)

        def under(self, folder):
            return sorted(path for path in self.files if path.startswith(folder.rstrip("/") + "/"))

        @rule(path=PATHS, text=TEXT, overwrite=st.booleans())
        def write(self, path, text, overwrite):
            blocked = path in self.folders or any(path[:at] in self.files for at in slashes(path))
            allowed = not blocked and (overwrite or path not in self.files)
            assert (self.call("write", path, text, overwrite=overwrite).error is None) == allowed
            if allowed:
                self.files[path] = text
                self.kept = self.folders if keeps_folders else set()

        @rule(data=st.data(), offset=st.integers(0, 2), limit=st.integers(1, 3))
        def read(self, data, offset, limit):
            path = self.pick(data)
            result = self.call("read", path, offset, limit)
            if path not in self.files:
                assert path in result.error
            elif wanted := lines(self.files[path])[offset : offset + limit]:
                assert result.file_data["content"].removesuffix("\n") == "\n".join(wanted) or (
                    result.file_data["content"] == "\n".join(wanted)
                )
                assert (result.start_line, result.end_line) == (offset + 1, offset + len(wanted))
                assert result.total_lines == len(lines(self.files[path]))
            else:
                assert bool(result.error) == bool(self.files[path])

        @rule(data=st.data(), old=WORDS, new=TEXT, everywhere=st.booleans())
        def edit(self, data, old, new, everywhere):
            path = self.pick(data)
            times = self.files.get(path, "").count(old)
            result = self.call("edit", path, old, new, everywhere)
            if times == 1 or (times and everywhere):
                assert (result.error, result.occurrences) == (None, times)
                self.files[path] = self.files[path].replace(old, new)
            else:
                assert result.error

        @rule(data=st.data())
        def delete(self, data):
            path = self.pick(data)
            allowed = path != "/" and (path in self.files or path in self.folders)
            assert (self.call("delete", path).error is None) == allowed
            if allowed:
                self.files = {
                    p: text for p, text in self.files.items() if not (p + "/").startswith(path + "/")
                }
                self.kept = {p for p in self.kept if not (p + "/").startswith(path + "/")}

        @rule(data=st.data())
        def ls(self, data):
            path = self.pick(data)
            result = self.call("ls", path)
            assert (result.error is None) == (path in self.folders)
            if path in self.folders:
                children = [
                    p
                    for p in {*self.files, *self.folders} - {"/"}
                    if p.rpartition("/")[0] == path.rstrip("/")
                ]
                wanted = {p: len(self.files[p].encode()) if p in self.files else None for p in children}
                assert {
                    e["path"].rstrip("/"): None if e["is_dir"] else e["size"] for e in result.entries
                } == wanted

        @rule(data=st.data(), ending=st.sampled_from(["", ".b", "a"]))
        def glob(self, data, ending):
            path = self.pick(data)
            result = self.call("glob", f"**/*{ending}", path)
            assert (result.error is None) == (path in self.folders)
            if path in self.folders:
                found = [one["path"] for one in result.matches if not one["is_dir"]]
                assert found == [p for p in self.under(path) if p.endswith(ending)]

        @rule(data=st.data(), word=WORDS)
        def grep(self, data, word):
            path = self.pick(data)
            result = self.call("grep", word, path)
            assert (result.error is None) == (path in self.folders or path in self.files)
            covered = [path] if path in self.files else self.under(path)
            wanted = [
                (p, n, line)
                for p in covered
                for n, line in enumerate(lines(self.files[p]), 1)
                if word in line
            ]
            assert [(one["path"], one["line"], one["text"]) for one in result.matches or ()] == wanted

    run_state_machine_as_test(Machine, settings=settings(max_examples=examples, stateful_step_count=steps))


def slashes(path):
    return [at for at in range(1, len(path)) if path[at] == "/"]


def lines(text):
    return text.removesuffix("\n").split("\n") if text else []
