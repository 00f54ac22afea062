"""The fixed coding run that benchmarks/tokens.py replays, and the scripted model that plays it.

The tree is Python's own standard library. Each task takes 20 steps on one module: 3 greps, 7 reads of new
text, 1 reread of unchanged text, 3 edits, 2 rereads after an edit, 1 new file and 3 commands.
"""

import random
import re
import sys
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, ToolMessage

MODULES = ["difflib", "statistics", "_pydecimal", "pickletools", "doctest"]
MODULES += ["enum", "typing", "zipfile", "smtplib", "inspect"]
FALLBACK = "argparse"  # for a module that this Python keeps as a package
PAGE = 100
MARK = "  # checked"
THOUGHT = "That matches what the callers expect so far. Next I will look at the part that this depends on."
SUMMARY = (
    "The modules so far were read, marked and tested, and nothing failed; go on with the next one. " * 30
)
DONE = "All modules are reviewed."


@dataclass
class Step:
    tool: str
    args: dict
    expect: str  # in the result, or in the text that the result points to
    needs: list = field(default_factory=list)  # earlier steps whose results must be in view


def plan(tree, steps, recalls):
    """`steps` steps. A share `recalls` of them needs a result picked from all that came before."""
    rng, done = random.Random(0), []
    sources = {path.name: path.read_text(errors="replace").split("\n") for path in sorted(tree.glob("*.py"))}
    while len(done) < steps:
        name = MODULES[len(done) // 20 % len(MODULES)] + ".py"
        done += _task(rng, sources, name if name in sources else f"{FALLBACK}.py", len(done))
    picks = random.Random(1)
    for index in picks.sample(range(1, steps), round(steps * recalls)):
        done[index].needs.append(
            picks.choice([i for i in range(index) if done[i].tool not in ("edit_file", "write_file")])
        )
    return done[:steps]


def _task(rng, sources, name, start):
    lines = sources[name]
    text = "\n".join(lines)
    heads = [i for i, line in enumerate(lines[:-PAGE]) if re.fullmatch(r" *def [a-z]\w+\(.*\):", line)]
    targets = rng.sample([i for i in heads if i > 20 and text.count(lines[i]) == 1], 3)
    names = [re.search(r"def (\w+)", lines[i])[1] for i in targets]

    def read(file, offset):
        expect = max(sources[file][offset : offset + PAGE], key=len).removesuffix(MARK).strip()
        return Step("read_file", {"file_path": f"/{file}", "offset": offset, "limit": PAGE}, expect)

    def elsewhere():
        file = rng.choice([each for each, content in sources.items() if len(content) > 4 * PAGE])
        return read(file, rng.randrange(len(sources[file]) - 2 * PAGE))

    def grep(pattern, **args):
        return Step("grep", {"pattern": pattern, "path": "/", **args}, name)

    def edit(number, read_at):
        at = targets[number]
        old = "\n".join(lines[at : at + 4])
        lines[at] += MARK
        args = {"file_path": f"/{name}", "old_string": old, "new_string": "\n".join(lines[at : at + 4])}
        return Step("edit_file", args, "Successfully", [start + read_at])

    def run(command):
        return Step("execute", {"command": command.replace("python", sys.executable, 1)}, "exit code 0")

    near = [at - 20 for at in targets]
    test = f"python -m doctest -v {name} | tail -n 80"
    check = f"check_{start}.py"
    script = "".join(f"print({i}, {each!r} in open({name!r}).read())\n" for i, each in enumerate(names * 8))
    return [
        grep(f"def {names[0]}("),
        grep("def ", glob=name, output_mode="content", max_count=60),
        read(name, 0),
        read(name, near[0]),
        elsewhere(),
        run(test),
        edit(0, 3),
        read(name, near[0]),
        read(name, near[1]),
        grep(names[1], glob=name, output_mode="content", max_count=60),
        elsewhere(),
        edit(1, 8),
        read(name, 0),
        read(name, near[2]),
        elsewhere(),
        edit(2, 13),
        read(name, near[2]),
        Step("write_file", {"file_path": f"/{check}", "content": script}, check),
        run(f"python {check}"),
        run(test),
    ]


class Player:
    """Takes the steps in order. What a step needs and the request doesn't show, it first fetches again."""

    def __init__(self, steps):
        self.steps = steps
        self.refetches = self.summaries = 0
        self.finished = False
        self._texts = {}  # each step's result, as last fetched
        self._turns = self._play()
        next(self._turns)

    def __call__(self, messages):
        if messages[0].type != "system" and len(messages) == 1 and self._texts:
            self.summaries += 1
            return SUMMARY
        return self._turns.send({m.tool_call_id: m.text for m in messages if isinstance(m, ToolMessage)})

    def _play(self):
        results = yield
        for index, step in enumerate(self.steps):
            for need in step.needs:
                if self._texts[need] not in results.values():
                    self.refetches += 1
                    results = yield from self._refetch(need, results)
            results = yield from self._take(index, f"toolu_{index:020}")
        self.finished = True
        yield DONE

    def _take(self, index, call_id):
        step = self.steps[index]
        results = yield _reply(step.tool, step.args, call_id)
        text = results[call_id]
        if text.startswith("[Unchanged"):
            same = [
                i for i in self._texts if (self.steps[i].tool, self.steps[i].args) == (step.tool, step.args)
            ]
            text = self._texts[same[-1]]
            assert text in results.values(), f"step {index} points to text that is out of view"
        assert step.expect in text, f"step {index}, {step}, gave: {text[:500]}"
        self._texts.pop(index, None)
        self._texts[index] = text
        return results

    def _refetch(self, index, results):
        """From the file that its pointer names, or else by making the call again."""
        call_id = f"toolu_again_{self.refetches:014}"
        moved = re.search(r"/large_tool_results/\w+", results.get(f"toolu_{index:020}", "")[:100])
        if not moved:
            return (yield from self._take(index, call_id))
        results = yield _reply("read_file", {"file_path": moved[0], "limit": 1000}, call_id)
        if not results[call_id].startswith("[Unchanged"):
            assert self.steps[index].expect in results[call_id], (
                f"{moved[0]} lacks the result of step {index}"
            )
            self._texts[index] = results[call_id]
        return results


def _reply(tool, args, call_id):
    return AIMessage(THOUGHT, tool_calls=[{"name": tool, "args": args, "id": call_id}])
