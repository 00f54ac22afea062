"""Plays a seeded, random conversation of file, subagent and summarization calls on either library."""

import base64
import json
import random
import re
from itertools import count

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.compat.parity.scripts import ScriptedModel, call, stream

BACKENDS = ("state", "store", "disk", "composite")
FILES = (
    "/a.txt",
    "/b.md",
    "/src/a.py",
    "/src/deep/c.py",
    "/kept/n.md",
    "/kept/sub/m.txt",
    "/é ü.txt",
    "/.env",
)
FOLDERS = ("/", "/src", "/src/", "/src/deep", "/kept", "/kept/", "/kept/sub")
ODD_PATHS = ("a.txt", "src/a.py", "/src//a.py", "/./b.md", "/src/../a.txt", "~/a.txt", "/none", "/src", "")
TEXTS = (
    "one\ntwo\nthree\n",
    "one two\ntwo one",
    "two\n\n\n  one\n\tfour\n",
    "ünï 日本 one\n",
    "a.b (one) [x]\n",
    "".join(f"line {n}\n" for n in range(130)),
    "",
    "\n",
)
WORDS = ("one", "two", "one\ntwo", "four", "line 1", "a.b", "(one", "日本", "absent", "ONE")
GLOBS = ("*", "*.py", "*.md", "**/*.py", "**/*", "src/*", "/src/**", "*.{md,txt}", "?.txt", "[ab].*", ".*")
ATTACHMENTS = (
    "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n\xff").decode(),
    "data:image/svg+xml,%3Csvg%2F%3E",
)
ARCHIVE = "/conversation_history"


class Author:
    """Writes one seed's replies, in the order in which the main agent and its subagents ask for them."""

    def __init__(self, seed):
        self.random, self.numbers, self.replies = random.Random(seed), count(), []

    def turn(self):
        """Add a turn's replies, and return the user's message."""
        choose = self.random.choice
        for _ in range(self.random.randint(3, 7)):
            kind = self.random.random()
            if kind < 0.12:
                self.task(choose(["general-purpose", "worker", "worker", "nobody"]))
            elif kind < 0.17:
                notes = [f"/src/note{next(self.numbers)}.txt" for _ in range(2)]
                self.reply(*(call("task", description=path, subagent_type="scribe") for path in notes))
            elif kind < 0.22:
                self.reply(call("compact_conversation"))
            else:
                self.reply(self.file_call())
        self.reply()
        blocks = [{"type": "text", "text": f"said {next(self.numbers)}"}]
        if self.random.random() < 0.4:
            blocks.append({"type": "image_url", "image_url": {"url": choose(ATTACHMENTS)}})
        return HumanMessage(blocks)

    def task(self, name):
        self.reply(call("task", description="Work.", subagent_type=name))
        if name != "nobody":
            for _ in range(self.random.randint(0, 4)):
                self.reply(self.file_call(), by="sub")
            self.reply()

    def reply(self, *calls, by="main"):
        calls = [{**each, "id": f"{by}{next(self.numbers)}"} for each in calls]
        self.replies.append(AIMessage(f"said {next(self.numbers)}", tool_calls=calls))

    def path(self, usual):
        return self.random.choice(ODD_PATHS if self.random.random() < 0.1 else usual)

    def some(self, **choices):
        return {key: self.random.choice(of) for key, of in choices.items() if self.random.random() < 0.4}

    def file_call(self):
        choose, file = self.random.choice, self.path(FILES)
        tool = choose(["write_file", "read_file", "edit_file"] * 2 + ["ls", "glob", "grep", "delete"])
        if tool == "write_file":
            return call(tool, file_path=file, content=choose(TEXTS))
        if tool == "read_file":
            return call(
                tool, file_path=file, **self.some(offset=[0, 1, 2, 125, 500, -1], limit=[0, 1, 2, 500])
            )
        if tool == "edit_file":
            old, new = choose([*WORDS, *WORDS[:2] * 3, ""]), choose(["", "one", "new\ntext"])
            return call(tool, file_path=file, old_string=old, new_string=new, **self.some(replace_all=[True]))
        if tool == "delete":
            return call(tool, file_path=self.path(FILES + FOLDERS[1:]))
        if tool == "ls":
            return call(tool, path=self.path(FOLDERS))
        if tool == "glob":
            return call(tool, pattern=choose(GLOBS), **self.some(path=FOLDERS))
        modes = ["content", "count", "files_with_matches"]
        options = self.some(path=FOLDERS + FILES[:3], glob=GLOBS, output_mode=modes)
        return call(tool, pattern=choose(WORDS), **options)


def backend_of(seed):
    return BACKENDS[seed // 2 % len(BACKENDS)]


def play(seed, library, folder, **file_options):
    """What each model call was shown, with the files at that moment, and the state after each turn."""
    author, backends, events = Author(seed), library.backends, []
    starting = {path: author.random.choice(TEXTS) for path in author.random.sample(FILES, 6)}
    author.reply(*(call("write_file", file_path=path, content=text) for path, text in starting.items()))
    turns = [author.turn() for _ in range(3)]
    folder.mkdir()
    store = InMemoryStore()
    kept = backends.StoreBackend(namespace=lambda runtime: ("files",))
    backend = {
        "state": backends.StateBackend(),
        "store": kept,
        "disk": backends.FilesystemBackend(folder, virtual_mode=True),
        "composite": backends.CompositeBackend(backends.StateBackend(), {"/kept/": kept}),
    }[backend_of(seed)]

    replies = iter(author.replies)
    calls = {each["id"]: each for reply in author.replies for each in reply.tool_calls}

    def respond(messages):
        asked = next((each.tool_calls for each in reversed(messages) if each.type == "ai"), [])
        results = {each.tool_call_id: each for each in messages if each.type == "tool"}
        for each in asked:
            result, made = results[each["id"]], calls[each["id"]]
            events.append({**made, "status": result.status, "text": result.text})
        found = backend.download_files(list(FILES))
        events.append({"files": {each.path: each.content.decode() for each in found if not each.error}})
        events.append({"shown": [each.text for each in messages if each.type == "ai"]})
        return next(replies)

    def scribble(messages):
        if messages[-1].type == "human":
            return call("write_file", file_path=messages[-1].text, content="one\n")
        return "Noted."

    writer = ScriptedModel(lambda messages: "A SUMMARY")
    trigger, keep = author.random.randint(8, 24), author.random.randint(2, 5)
    summaries = library.middleware.SummarizationMiddleware(
        writer, backend=backend, trigger=("messages", trigger), keep=("messages", keep)
    )
    files = [library.middleware.FilesystemMiddleware(backend=backend, **file_options)]
    spec = {"description": "Works.", "system_prompt": "Work.", "middleware": files}
    agent = library.create_deep_agent(
        ScriptedModel(respond),
        backend=backend,
        middleware=[*files, summaries, library.middleware.SummarizationToolMiddleware(summaries)],
        subagents=[{**spec, "name": "worker"}, {**spec, "name": "scribe", "model": ScriptedModel(scribble)}],
        checkpointer=InMemorySaver(),
        store=store,
    )
    config = {"configurable": {"thread_id": "1"}}
    for message in turns:
        _, error = stream(agent, {"messages": [message]}, config, ["values"], is_async=seed % 2 == 1)
        if error:
            events.append({"raised": f"{type(error).__name__}: {error}"})
            break
        state = agent.get_state(config).values
        stored = _stored(state, store, folder)
        events.append(
            {
                "stored": {path: text for path, text in stored.items() if not path.startswith(ARCHIVE)},
                "messages": [each.type for each in state["messages"]],
                "summaries": sum("said " in request[0].text for request in writer.requests),
                "summarized": (state.get("_summarization_event") or {}).get("cutoff_index"),
                "archive": _archive(stored),
            }
        )
    return json.loads(json.dumps(events))


def _stored(state, store, folder):
    """Every file's bytes, read from where they are kept and not through the library."""
    records = {**state.get("files", {}), **{item.key: item.value for item in store.search((), limit=999)}}
    found = {}
    for path, record in records.items():
        is_binary = record["encoding"] == "base64"
        found[path] = base64.b64decode(record["content"]) if is_binary else record["content"].encode()
    for file in folder.rglob("*"):
        if file.is_file():
            found[f"/{file.relative_to(folder)}"] = file.read_bytes()
    return {path: data.decode(errors="backslashreplace") for path, data in found.items()}


def _archive(stored):
    """Which messages and attachments the saved history holds. Each library lays it out in its own way."""
    history = "".join(text for path, text in stored.items() if re.fullmatch(ARCHIVE + r"/[^/]*", path))
    return {
        "said": sorted(re.findall(r">(said \d+)", history)),
        "summaries": history.count("A SUMMARY"),
        "media": sorted(text for path, text in stored.items() if path.startswith(ARCHIVE + "/media/")),
    }
