"""Random turns on a tree with odd names, then rewinds and redos, checked byte for byte.

Each trial has one to three turns of file tools and commands. A person or a second run saves files between
the calls, and while a file tool waits for the journal. Turns, rewinds and redos are cut short by
SIGKILL or Ctrl-C. The model is the tree before each turn, read from the disk with no help from Benthic.

A trial fails unless:
- with nobody else writing, a rewind gives exactly the tree from before the turn;
- a rewind without force keeps every save of someone else's that was on the disk, or that the agent replaced
  last, and restores every path that they never touched;
- redos give exactly the tree and the conversation from before the rewinds, forced ones too.
"""

import argparse
import gc
import os
import random
import signal
import sqlite3
import stat
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import Journal, create_deep_agent, redo, rewind
from benthic.backends import FilesystemBackend, LocalShellBackend
from benthic.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "soak"}}
PLAIN = ["a", "b c", "d/e", "d/f/g", "d/\u4f60", "h/-i"]  # a file tool can name these
ODD = ["d/caf\udce9", "d/caf\udce8", "d/x\\y", "h/caf\xe9", "h/cafe\u0301", "new\nline"]
COMMANDS = [
    "mv -T {0} {1}",
    "rm -rf {0}",
    "rm -rf {folder}",
    "mv -T {folder} moved{n}",
    "[ -L {0} ] || sed -i s/END/sed{n}END/ {0}",
    "[ -L {0} ] || echo {n} >> {0}",
    "[ -L {0} ] || chmod {mode} {0}",
    "ln -sfT nowhere{n} {0}",
    "mkdir -p made{n}/empty; cp -P {0} made{n}/",
    "[ -L {0} ] || {{ touch -r {0} ../stamp && printf '#' 1<> {0} && touch -r ../stamp {0}; }}",
]
Tree = dict[str, tuple[str, bytes, int]]


def read_tree(root: Path) -> Tree:
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in (*folders, *files)):
            name, mode = str(path.relative_to(root)), stat.S_IMODE(path.lstat().st_mode)
            if path.is_symlink():
                found[name] = ("link", os.fsencode(os.readlink(path)), 0)
            elif path.is_dir():
                found[name] = ("folder", b"", mode)
            else:
                found[name] = ("file", path.read_bytes(), mode)
    return found


def differing(one: Tree, other: Tree) -> set[str]:
    """A kill between two system calls of a write can leave a draft, as the guarantees say."""
    return {name for name in {*one, *other} if one.get(name) != other.get(name) and ".benthic-" not in name}


class Trial:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.root, self.chance = folder, folder / "project", random.Random(seed)
        self.totals = Counter(trials=1)
        self.has_others = self.chance.random() < 0.6
        self.number = 0
        for name in (*PLAIN, *ODD):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(self.chance.randbytes(8).hex().encode() + b"\r\nEND")
        self.script: list[object] = []
        self.before_journal_write: Callable[[], None] = lambda: None
        self.open()

    def open(self) -> None:
        trial = self

        class Watched(Journal):
            def _put(self, thread_id, record, contents=()):
                if record.command is None:  # a save during a command can't be told from the command's own
                    trial.before_journal_write()
                super()._put(thread_id, record, contents)
                if record.command is None:
                    trial.before_journal_write()

        self.connection = sqlite3.connect(self.folder / "threads", check_same_thread=False)
        self.agent = create_deep_agent(
            ScriptedModel(self.reply),
            backend=LocalShellBackend(self.root),
            checkpointer=SqliteSaver(self.connection),
            journal=Watched(self.folder / "journal", commands=True),
        )

    def reply(self, _messages: object) -> object:
        self.maybe_save(0.25)
        return self.script.pop() if self.script else "done"

    def random_call(self) -> object:
        self.number += 1
        chance, path = self.chance, "/" + self.chance.choice(PLAIN)
        if chance.random() < 0.5:
            names = [spelled(name) for name in chance.sample([*PLAIN, *ODD], 2)]
            options = {"n": self.number, "mode": chance.choice([600, 755]), "folder": chance.choice("dh")}
            return call("execute", command=chance.choice(COMMANDS).format(*names, **options))
        return chance.choice(
            [
                call("edit_file", file_path=path, old_string="END", new_string=f"edit{self.number}END"),
                call("edit_file", file_path=path, old_string="END", new_string=f"edit{self.number}END"),
                call("write_file", file_path=f"/new{self.number % 2}/{self.number}", content="END"),
                call("delete", file_path=path),
                call("delete", file_path=chance.choice(["/d", "/h", "/d/f"])),
            ]
        )

    def maybe_save(self, odds: float) -> None:
        """A person, who takes no lock, or a second run. The log outlives a kill."""
        if not self.has_others or self.chance.random() > odds:
            return
        name, text = self.chance.choice(PLAIN), f"theirs-{self.chance.randbytes(6).hex()}"
        path = self.root / name
        if path.is_symlink() or path.is_dir() or not path.parent.is_dir():
            return
        with (self.folder / "saves").open("a") as log:
            log.write(f"{name}:\n")  # if a kill comes now, the name is theirs but the save isn't known
        if self.chance.random() < 0.5:
            (self.folder / "draft").write_text(text + " END")
            (self.folder / "draft").replace(path)
        else:
            other = FilesystemBackend(self.root)
            saving = threading.Thread(target=other.upload_files, args=([(name, f"{text} END".encode())],))
            saving.start()
            saving.join()
        with (self.folder / "saves").open("a") as log:
            log.write(f"{name}:{text}\n")

    def saves(self) -> dict[str, bytes]:
        """The last save of each name."""
        with suppress(FileNotFoundError):
            lines = (self.folder / "saves").read_text().splitlines()
            return {name: text.encode() for name, _, text in (line.partition(":") for line in lines)}
        return {}

    def cut_short(self, work: Callable[[], object], longest: float) -> bool:
        """Do `work` in a fork of this warm process, and signal it at a random moment. True if that hit."""
        kind = self.chance.choice([signal.SIGKILL, signal.SIGINT])
        self.connection.close()
        del self.agent
        gc.collect()  # no database may be open across a fork
        ready, tell = os.pipe()
        child = os.fork()
        if child == 0:
            status = 1
            try:
                os.dup2(os.open(self.folder / "errors", os.O_WRONLY | os.O_CREAT), 2)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                self.open()
                os.write(tell, b".")
                work()
                status = 0
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(status)
        os.close(tell)
        os.read(ready, 1)
        os.close(ready)
        time.sleep(self.chance.uniform(0, longest))
        os.kill(child, kind)
        for _ in range(1000):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                break
            time.sleep(0.005)
        else:  # as a person would, when Ctrl-C isn't enough
            os.kill(child, signal.SIGKILL)
            status = os.waitpid(child, 0)[1]
        time.sleep(0.05)  # for a command that outlives the agent
        self.chance.seed(self.chance.random())  # or the fork's saves would come again
        self.open()
        self.totals["kills" if kind == signal.SIGKILL else "Ctrl-Cs"] += status != 0
        return status != 0

    def turns(self) -> list[str]:
        head = self.agent.checkpointer.get_tuple(CONFIG)  # without an input that a kill left unread
        messages = self.agent.get_state(head.config).values.get("messages", [])
        return [message.text for message in messages if message.type == "human"]

    def run(self) -> None:
        states, may_interrupt = [], self.chance.random() < 0.4
        self.before_journal_write = lambda: self.maybe_save(0.08)
        for number in range(self.chance.randint(1, 2)):
            states.append(read_tree(self.root))
            self.script = [self.random_call() for _ in range(self.chance.randint(2, 3))]
            self.totals["calls"] += len(self.script)
            self.agent.invoke({"messages": str(number)}, CONFIG)
        was_cut = False
        if may_interrupt:
            states.append(read_tree(self.root))
            self.script = [self.random_call() for _ in range(3)]
            was_cut = self.cut_short(lambda: self.agent.invoke({"messages": "last"}, CONFIG), 0.15)
        self.before_journal_write = lambda: None
        turns, final = self.turns(), read_tree(self.root)
        to = self.chance.randint(1, len(turns))
        self.check_rewinds(to, states[to - 1], final, was_cut)
        self.check_redo(turns, final)
        self.totals["saves by others"] += len(self.saves())

    def check_rewinds(self, to: int, before: Tree, final: Tree, was_cut: bool) -> None:
        saves, count = self.saves(), len(self.turns())
        if self.chance.random() < 0.15:
            self.cut_short(lambda: rewind(self.agent, CONFIG, to), 0.05)
        result = None
        if len(self.turns()) == count:
            result = rewind(self.agent, CONFIG, to)
            assert result.finished, result
        assert len(self.turns()) == to - 1
        now = read_tree(self.root)
        everything = b" ".join(data for _, data, _ in now.values())
        for name, text in saves.items():
            # Unless all turns are undone, one that stays may have removed it.
            if to == 1 or text in final.get(name, ("", b""))[1]:
                is_named = was_cut and (result is None or f"/{name}" in result.conflicts)
                assert text[1:] in everything or is_named, f"the save of {name!r} is lost"
        theirs = {str(each) for name in saves for each in (Path(name), *Path(name).parents)}
        wrong = differing(before, now) - theirs
        if was_cut and result is not None:  # what a killed command did is named, and needs force
            wrong -= {name[1:] for name in result.conflicts}
        assert not wrong or (was_cut and result is None), f"not restored: {wrong}"
        self.totals["rewinds"] += 1
        if result is not None and result.conflicts:
            rewind(self.agent, CONFIG, force=True)
            assert not differing(before, read_tree(self.root)) - theirs, "not restored by force"
            self.totals["forced rewinds"] += 1

    def check_redo(self, turns: list[str], final: Tree) -> None:
        if self.chance.random() < 0.15:
            self.cut_short(lambda: redo(self.agent, CONFIG), 0.05)
        if self.turns() != turns:
            result = redo(self.agent, CONFIG)
            assert not result.conflicts, result
        wrong = differing(final, read_tree(self.root))
        assert not wrong and self.turns() == turns, f"not redone: {wrong}"
        self.totals["redos"] += 1


def spelled(name: str) -> str:
    """A name for bash, in octal, since a model's command is text and the name may not be."""
    return "$'./" + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + "'"


def run_trials(seeds: range, deadline: float) -> Counter[str]:
    totals = Counter[str]()
    gc.collect()
    gc.freeze()  # so that a fork copies little, and collecting is quick
    for seed in seeds:
        if time.monotonic() > deadline:
            break
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(Path(folder), seed)
            try:
                trial.run()
            except Exception:
                totals["failed"] += 1
                print(f"Seed {seed}: {traceback.format_exc(-2)}", file=sys.stderr, flush=True)
            trial.connection.close()
            totals.update(trial.totals)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's")
    parser.add_argument("--minutes", type=float, default=60, help="after which no trial begins")
    options = parser.parse_args()
    totals = run_trials(
        range(options.seed, options.seed + options.trials), time.monotonic() + options.minutes * 60
    )
    print("".join(f"{name}: {count}\n" for name, count in totals.items()), end="")
    print(f"CPU time: {sum(os.times()[:4]):.0f} s")
    if totals["failed"]:
        sys.exit(1)
    print("Nothing was lost.")


if __name__ == "__main__":
    main()
