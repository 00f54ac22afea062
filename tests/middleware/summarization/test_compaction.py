import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic.backends import FilesystemBackend, StateBackend
from benthic.middleware.summarization import (
    SummarizationMiddleware,
    compute_summarization_defaults,
    create_summarization_middleware,
)
from benthic.middleware.summarization._view import safe_cut
from benthic.testing import ScriptedModel, call
from tests.support.conversations import THREAD, chat, saved, texts


def build(summaries=("First.", "Second."), replies=None, **options):
    """A plain agent, its model, and the model that writes its summaries."""
    model, writer = ScriptedModel(replies or (lambda _: "Done.")), ScriptedModel(summaries)
    middleware = SummarizationMiddleware(
        writer, **{"trigger": ("messages", 7), "keep": ("messages", 3), **options}
    )
    return create_agent(model, middleware=[middleware], checkpointer=InMemorySaver()), model, writer


def test_the_model_sees_a_summary_and_the_thread_keeps_everything(run):
    agent, model, writer = build()
    result = run(agent, {"messages": chat(3)}, "t")
    summary, *kept = texts(model.requests[0])
    [(path, history)] = saved(result).items()
    assert "<summary>\nFirst.\n</summary>" in summary
    assert path in summary
    assert kept == ["question 2", "answer 2", "question 3"]
    assert all(text in history and text in writer.requests[0][0].text for text in texts(chat(1)))
    assert "question 2" not in history
    assert len(result["messages"]) == 8


def test_a_later_summary_builds_on_the_earlier_one(run):
    agent, model, writer = build()
    run(agent, {"messages": chat(3)}, "t")
    run(agent, "question 4", "t")
    assert model.requests[1][:4] == model.requests[0]
    [history] = saved(run(agent, "question 5", "t")).values()
    assert "First." in writer.requests[1][0].text
    assert [history.count(text) for text in ("## Summarized at", "question 0", "question 3", "First.")] == [
        2,
        1,
        1,
        0,
    ]


def test_a_long_history_goes_on_in_a_file_that_names_the_one_before():
    agent, _, _ = build(trigger=("messages", 3), keep=("messages", 1))
    agent.invoke({"messages": chat(1, " word" * 25_000)}, THREAD)
    first, second = saved(agent.invoke({"messages": "more"}, THREAD)).items()
    assert second[1].startswith(f"Earlier messages are in {first[0]}")


@pytest.mark.parametrize(
    ("trigger", "compacts"),
    [
        (None, False),
        (("tokens", 40), True),
        (("tokens", 400), False),
        ({"tokens": 40, "messages": 8}, False),
        ({"tokens": 40, "messages": 7}, True),
        ([("tokens", 400), {"messages": 7}], True),
    ],
)
def test_triggers(trigger, compacts):
    agent, _, writer = build(trigger=trigger)
    agent.invoke({"messages": chat(3)}, THREAD)
    assert bool(writer.requests) is compacts


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trigger": ("fraction", 1.5)}, "between 0 and 1"),
        ({"trigger": {"pages": 3}}, "Unsupported trigger metric"),
        ({"trigger": {}}, "at least one"),
        ({"trigger": ("tokens", "many")}, "numeric"),
        ({"trigger": 5000}, "Unsupported trigger type"),
        ({"keep": ("messages", 0)}, "greater than 0"),
    ],
)
def test_bad_settings_are_named(options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        build(**options)


def test_the_older_keywords_and_the_agents_own_backend(tmp_path):
    writer, seen = ScriptedModel(["Short."]), []

    def read_history(messages):
        return call(
            "read_file", file_path=next(w for w in texts(messages)[0].split() if w[0] == "/").rstrip(";")
        )

    model = ScriptedModel([read_history, lambda messages: seen.append(messages[-1].text) or "Done."])
    old = SummarizationMiddleware(model=writer, max_tokens_before_summary=9000, messages_to_keep=1)
    agent = create_deep_agent(model, middleware=[old], backend=FilesystemBackend(tmp_path, virtual_mode=True))
    agent.invoke({"messages": [HumanMessage("the goal\n" + "more\n" * 7000), *chat(1)[1:]]})
    assert "the goal" in seen[0]
    assert list(tmp_path.iterdir()) == []


def test_a_fraction_of_an_unknown_window_warns_and_uses_the_default():
    with pytest.warns(UserWarning, match="170,000"):
        agent, model, writer = build(trigger=("fraction", 0.1), keep=("fraction", 0.05))
    agent.invoke({"messages": chat(8, "字" * 9000)}, THREAD)
    assert not writer.requests
    agent.invoke({"messages": chat(1, "字" * 9000)}, THREAD)
    assert len(model.requests[-1]) == 1 + 6


def test_defaults_follow_the_window():
    assert compute_summarization_defaults(ScriptedModel())["trigger"] == ("tokens", 170_000)
    model = ScriptedModel(["Short.", "Done."], profile={"max_input_tokens": 64_000})
    assert compute_summarization_defaults(model)["trigger"] == ("fraction", 0.85)
    agent = create_agent(model, middleware=[create_summarization_middleware(model, StateBackend())])
    agent.invoke({"messages": chat(10, "汉" * 2860)})  # 60,000 characters
    assert texts(model.requests[1])[1:] == texts(chat(10, "汉" * 2860))[-2:]


def test_the_providers_own_count_is_believed_until_the_view_changes():
    usage = {"input_tokens": 5000, "output_tokens": 1, "total_tokens": 5001}
    messages = chat(3)
    messages[-2] = AIMessage("answer 2", usage_metadata=usage, response_metadata={"model_provider": "openai"})
    agent, _, writer = build(trigger=("tokens", 4000))
    agent.invoke({"messages": messages}, THREAD)
    agent.invoke({"messages": "more"}, THREAD)
    assert len(writer.requests) == 1


def test_a_counter_a_prompt_and_a_summarizer_of_the_users():
    agent, _, writer = build(
        trigger=("tokens", 7), token_counter=len, summary_prompt='As {"a": 1}: {messages}'
    )
    agent.invoke({"messages": chat(3)}, THREAD)
    assert writer.requests[0][0].text.startswith('As {"a": 1}: <message type="human">question 0')
    agent, model, _ = build(summarizer=lambda messages: f"{len(messages)} went")
    agent.invoke({"messages": chat(3)}, THREAD)
    assert "4 went" in model.requests[0][0].text


def test_a_counter_of_the_users_is_called_once_a_step_and_decides_what_is_kept():
    counted = []

    def count(messages):
        counted.append(len(messages))
        return len(messages)

    agent, model, _ = build(trigger=("tokens", 42), keep=("tokens", 5), token_counter=count)
    agent.invoke({"messages": chat(20)}, THREAD)
    assert counted == [41]
    agent.invoke({"messages": "more"}, THREAD)
    assert len(texts(model.requests[1])) == 1 + 5 and len(counted) < 12


def test_a_counter_that_finds_more_than_our_estimate_makes_more_go():
    model, writer = ScriptedModel(["Done."], profile={"max_input_tokens": 40_000}), ScriptedModel(["First."])
    middleware = SummarizationMiddleware(
        writer, keep=("messages", 40), token_counter=lambda messages: sum(len(m.text) for m in messages)
    )
    create_agent(model, middleware=[middleware]).invoke({"messages": chat(20, " word" * 250)})
    assert 10_000 < sum(map(len, texts(model.requests[0]))) < 20_000


def test_a_summary_among_the_messages_is_not_saved_again():
    earlier = HumanMessage("An old summary.", additional_kwargs={"lc_source": "summarization"})
    agent, _, writer = build()
    [history] = saved(agent.invoke({"messages": [earlier, *chat(3)[1:]]}, THREAD)).values()
    assert "answer 0" in history and "An old summary." not in history
    assert "An old summary." in writer.requests[0][0].text


def test_a_data_url_that_is_not_base64_is_saved_too():
    urls = ["data:image/svg+xml,%3Csvg%2F%3E", "data:broken"]
    picture = HumanMessage([{"type": "image", "url": url} for url in urls])
    agent, _, writer = build()
    files = saved(agent.invoke({"messages": [picture, *chat(3)[1:]]}, THREAD))
    [image] = [path for path in files if path.endswith(".svg")]
    assert files.pop(image) == "<svg/>"
    assert f"[image: {image}]\n[image]" in files.popitem()[1]
    assert "data:" not in writer.requests[0][0].text


def test_a_trimmed_transcript_keeps_the_goal_and_the_latest_work():
    agent, _, writer = build(trim_tokens_to_summarize=1000)
    agent.invoke({"messages": chat(40, " word" * 300)}, THREAD)
    prompt = writer.requests[0][0].text
    assert "question 0" in prompt
    assert "answer 38" in prompt
    assert len(prompt) < 6000


def test_media_is_saved_beside_the_history():
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n\xff").decode()
    picture = HumanMessage([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}])
    agent, _, writer = build()
    files = saved(agent.invoke({"messages": [picture, *chat(3)[1:]]}, THREAD))
    [image] = [path for path in files if path.endswith(".png")]
    assert files.pop(image) == data
    assert image in files.popitem()[1]
    assert data not in writer.requests[0][0].text


def test_old_arguments_of_file_writes_can_be_truncated():
    def write(id_):
        asked = AIMessage("", tool_calls=[{"name": "write_file", "args": {"content": "x" * 500}, "id": id_}])
        return [asked, ToolMessage("ok", tool_call_id=id_)]

    settings = {"trigger": ("messages", 5), "keep": ("messages", 2), "max_length": 100}
    agent, model, _ = build(trigger=None, truncate_args_settings=settings)
    result = agent.invoke({"messages": [HumanMessage("go"), *write("a"), *write("b")]}, THREAD)
    old, new = (model.requests[0][index].tool_calls[0]["args"]["content"] for index in (1, 3))
    assert old == "x" * 20 + "...(argument truncated)"
    assert new == result["messages"][1].tool_calls[0]["args"]["content"] == "x" * 500


def test_the_cut_follows_its_message_and_lapses_with_it():
    agent, model, _ = build(trigger=("messages", 9))
    stored = agent.invoke({"messages": chat(4)}, THREAD)["messages"]
    agent.invoke({"messages": [RemoveMessage(stored[0].id), HumanMessage("next")]}, THREAD)
    assert model.requests[1][:4] == model.requests[0]
    gone = agent.get_state(THREAD).values["messages"][1:]
    agent.invoke({"messages": [*(RemoveMessage(each.id) for each in gone), HumanMessage("anew")]}, THREAD)
    assert texts(model.requests[2]) == ["answer 0", "anew"]


def test_an_event_as_deepagents_writes_it_works_and_a_newer_one_is_refused():
    agent, model, _ = build(trigger=None)
    agent.invoke({"messages": chat(2)}, THREAD)
    event = {"cutoff_index": 4, "summary_message": HumanMessage("Theirs."), "file_path": None}
    agent.update_state(THREAD, {"_summarization_event": event})
    agent.invoke({"messages": "more"}, THREAD)
    assert texts(model.requests[-1]) == ["Theirs.", "question 2", "Done.", "more"]
    agent.update_state(THREAD, {"_summarization_event": {**event, "version": 2}})
    with pytest.raises(ValueError, match="newer Benthic"):
        agent.invoke({"messages": "more"}, THREAD)


def test_a_summary_is_announced_and_not_streamed():
    agent, _, _ = build()
    events = list(agent.stream({"messages": chat(3)}, THREAD, stream_mode=["messages", "custom"]))
    assert [data["status"] for mode, data in events if mode == "custom"] == ["started", "finished"]
    assert "".join(data[0].text for mode, data in events if mode == "messages") == "Done."


@given(st.lists(st.integers(-3, 3), max_size=14), st.integers(0, 14))
def test_a_cut_never_parts_a_call_from_its_result(moves, wanted):
    messages, pairs, waiting = [], [], []
    for move in moves:
        if move < 0 and waiting:
            asked_at, id_ = waiting.pop(move % len(waiting))
            pairs.append((asked_at, len(messages)))
            messages.append(ToolMessage("", tool_call_id=id_))
        else:
            ids = [f"{len(messages)}-{n}" for n in range(move)]
            waiting += [(len(messages), id_) for id_ in ids]
            messages.append(AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": id_} for id_ in ids]))
    safe = [cut for cut in range(wanted + 1) if not any(asked < cut <= answered for asked, answered in pairs)]
    assert safe_cut(messages, wanted) == max(safe)


def test_thinking_that_was_signed_before_a_compaction_is_left_out_after_it():
    def thinks(text):
        return AIMessage(
            [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": text}]
        )

    agent, model, _ = build(replies=[thinks("after"), "Done."])
    agent.invoke({"messages": [*chat(2), thinks("before"), HumanMessage("and?")]}, THREAD)
    agent.invoke({"messages": "more"}, THREAD)
    assert [(each.text, len(each.content)) for each in model.requests[1] if each.type == "ai"] == [
        ("before", 1),
        ("after", 2),
    ]
