import re
from itertools import pairwise

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.backends import StateBackend
from benthic.backends.protocol import WriteResult
from benthic.middleware.summarization import SummarizationMiddleware, _text, create_summarization_middleware
from benthic.testing import ScriptedModel, call
from tests.support.conversations import THREAD, is_summary_request, saved, texts
from tests.support.prefix_cache import PrefixCache, unmarked
from tests.support.providers import ModelServer

TEXT = "".join(f"line {n} of a file that is worth a pointer\n" for n in range(40))
READ = call("read_file", file_path="/a.txt")


def page(number: int) -> str:
    """Fetch a page."""
    return f"page {number}\n" + "some words on the page\n" * 250


def pages(*numbers):
    return [call("page", number=number) for number in numbers]


def results(messages):
    return [message.text for message in messages if message.type == "tool"]


def files(**contents):
    return {f"/{name}": {"content": text, "encoding": "utf-8"} for name, text in contents.items()}


START = {"messages": "go", "files": files(**{"a.txt": TEXT, "SKILL.md": TEXT})}


def test_a_reread_gets_a_pointer_only_while_the_text_is_unchanged(run):
    def edit(old, new):
        return call("edit_file", file_path="/a.txt", old_string=old, new_string=new)

    model = ScriptedModel(
        [READ, READ, edit("line 7 ", "row 7 "), READ, edit("row 7 ", "line 7 "), READ, "Done."]
    )
    result = run(create_deep_agent(model), START)
    first, again, _, changed, _, changed_back = results(model.requests[-1])
    assert again.startswith("[Unchanged")
    assert "row 7" in changed
    assert changed_back == first == results(result["messages"])[1]


def test_a_pointer_becomes_the_text_again_when_the_first_copy_is_summarized():
    model = ScriptedModel([READ, READ, call("ls", path="/"), "Done."])
    options = {"trigger": ("messages", 7), "keep": ("messages", 4), "save_tokens": True}
    create_deep_agent(
        model, middleware=[SummarizationMiddleware(ScriptedModel(["Short."]), **options)]
    ).invoke(START)
    assert results(model.requests[-2])[-1].startswith("[Unchanged")
    assert "line 39" in results(model.requests[-1])[0]


def test_old_results_move_to_files_that_the_agent_can_read(run):
    def follow_pointer(messages):
        return call("read_file", file_path=re.search(r"/\S+\w", results(messages)[1])[0], limit=300)

    model = ScriptedModel(
        [call("read_file", file_path="/SKILL.md"), *pages(*range(30)), follow_pointer, "Done."]
    )
    result = run(create_deep_agent(model, [page]), START)
    skill, oldest, *_, fetched = shown = results(model.requests[-1])
    assert "line 39" in skill
    assert len(oldest) < 80
    assert page(0).strip() in fetched
    assert shown[-11:-1] == [page(n) for n in range(20, 30)]
    moved = [page(n) for n, text in enumerate(shown[1:-1]) if text != page(n)]
    assert sorted(saved(result, "/large_tool_results/").values()) == sorted(moved)
    assert results(result["messages"])[1] == page(0)


def test_text_that_the_agent_keeps_coming_back_to_stays():
    model = ScriptedModel([*pages(0, 0, 0, *range(1, 30)), "Done."])
    create_deep_agent(model, [page]).invoke({"messages": "go"})
    assert [text == page(0) for text in results(model.requests[-1])[:3]] == [False, False, True]


def test_nothing_moves_if_it_could_not_be_read_back_or_the_saving_is_off():
    class Full(StateBackend):
        def write(self, *args, **kwargs):
            return WriteResult(error="disk full")

    for make, options in [
        (create_agent, {"backend": None}),
        (create_deep_agent, {"backend": Full()}),
        (create_deep_agent, {"backend": None, "save_tokens": False}),
    ]:
        model = ScriptedModel([*pages(*range(30)), "Done."])
        make(model, [page], middleware=[create_summarization_middleware(model, **options)]).invoke(
            {"messages": "go"}
        )
        assert results(model.requests[-1]) == [page(n) for n in range(30)]


def test_between_compactions_each_request_extends_the_one_before():
    todos = call("write_todos", todos=[{"content": "Read on", "status": "in_progress"}])
    turn = [todos, READ, call("write_file", file_path="/b.txt", content=TEXT * 3), READ]
    replies = iter([step for n in range(0, 60, 12) for step in [*turn, *pages(*range(n, n + 12)), "Done."]])
    saver, cache, records = InMemorySaver(), PrefixCache(), []
    with ModelServer(lambda m: "Short." if is_summary_request(m) else next(replies), usage=cache) as server:
        model = server.client("anthropic", profile={"max_input_tokens": 46_000})
        for given in [START, *[{"messages": "more"}] * 4]:
            agent = create_deep_agent(model, [page], checkpointer=saver)  # as a new process would
            for update in agent.stream(given, THREAD, stream_mode="updates"):
                if "model" in update:
                    records.append(re.findall("_summarization_event|_context_trims", repr(update["model"])))
    asked = [
        (unmarked(r.body), usage) for r, usage in zip(server.requests, cache.usages, strict=True) if r.tools
    ]
    for ((before, sent), (after, usage)), changes in zip(pairwise(asked), records[1:], strict=True):
        assert (after[: len(before)] == before) is not bool(changes)
        assert changes or usage.cache_read == sent.input or sent.input < 1024
    assert {name for changes in records for name in changes} == {"_summarization_event", "_context_trims"}
    assert sum(map(bool, records)) <= 5


def test_a_batch_reads_the_batches_before_it_from_the_cache():
    with ModelServer([*pages(*range(45)), "Done."], usage=(cache := PrefixCache())) as server:
        create_deep_agent(server.client("anthropic"), [page]).invoke({"messages": "go"})
    first, second, *_ = [after for before, after in pairwise(cache.usages) if after.input < before.input]
    assert second.cache_read > first.cache_read + 500


def test_each_message_is_counted_once(monkeypatch):
    counted, count = [], _text.count_tokens
    monkeypatch.setattr(_text, "count_tokens", lambda text: counted.append(text) or count(text))
    model = ScriptedModel([*(call("ls", path="/") for _ in range(50)), "Done."])
    create_deep_agent(model).invoke({"messages": "go"})
    assert len(counted) == len(texts(model.requests[-1]))
