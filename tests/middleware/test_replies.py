"""Replies as real models give them. They are scripted; where the wire matters, the clients are real."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import Budget, create_deep_agent
from benthic._core.io import SYNC, drive
from benthic.middleware import FilesystemMiddleware
from benthic.middleware.guard._text_calls import find_calls
from benthic.middleware.summarization._summary import Writer
from benthic.testing import ScriptedModel, call
from benthic.text.replies import StreamedWords, split_reasoning
from tests.support.agents import contents, decide, results, task
from tests.support.providers import ModelServer

ARGS = '{"path": "/"}'
LS = f'{{"name": "ls", "arguments": {ARGS}}}'
WRITE = '{"name": "write_file", "arguments": {"file_path": "/a", "content": "x"}}'
CALLS = [
    LS,
    f"```json\n{LS}\n```",
    f"I'll look first.\n\n```\n[{LS}]\n```",
    f"Let me look. {LS}",
    f"Let me see what it contains:\n{LS}",
    json.dumps({"type": "function", "function": {"name": "ls", "arguments": ARGS}}),
    f"<tool_call>\n{LS}\n</tool_call>",
    f"<tool_call>{LS}</tool_call>\nI'll look first.",
    "<tool_call>\n<function=ls>\n<parameter=path>\n/\n</parameter>\n</function>\n</tool_call>",
    f'<|python_tag|>{{"name": "ls", "parameters": {ARGS}}}<|eom_id|>',
    f"<function=ls>{ARGS}</function>",
    '[ls(path="/")]',
    f"[TOOL_CALLS] [{LS}]",
    f"[TOOL_CALLS]ls[ARGS]{ARGS}",
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>ls\n```json\n{ARGS}\n```<｜tool▁call▁end｜>",
    f"<｜tool▁call▁begin｜>ls<｜tool▁sep｜>{ARGS}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="ls">\n<｜DSML｜parameter name="path" string="true">/'
    "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    f"<|tool_call_begin|>functions.ls:0<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
    f"<|channel|>commentary to=functions.ls <|constrain|>json<|message|>{ARGS}<|call|>",
    "<tool_call>ls\n<arg_key>path</arg_key>\n<arg_value>/</arg_value>\n</tool_call>",
    f" to=functions.ls<|channel|>commentary json<|message|>{ARGS}<|call|>",
    f"[TOOL_CALLS]ls[CALL_ID]a1b2c3d4e[ARGS]{ARGS}</s>",
    '<minimax:tool_call>\n<invoke name="ls">\n<parameter name="path">/</parameter>\n</invoke>\n'
    "</minimax:tool_call>",
    '<|tool_call>call:ls{path:<|"|>/<|"|>}<tool_call|>',
]


def ended(text, reason, **fields):
    return AIMessage(text, response_metadata={"finish_reason": reason, "stop_reason": reason}, **fields)


@pytest.mark.parametrize("text", CALLS)
def test_a_call_is_found_in_each_templates_markup(text):
    found = find_calls(text, ["ls"])
    assert [(each.name, each.args) for each in found.calls] == [("ls", {"path": "/"})]
    assert found.prose in ("", "I'll look first.", "Let me look.", "Let me see what it contains:")


@pytest.mark.parametrize(
    "text",
    [
        f"A call is `{LS}`",
        f"For example:\n```json\n{LS}\n```",
        f"```json\n{LS}\n```\nThat lists the root.",
        f"Qwen writes\n```\n<tool_call>{LS}</tool_call>\n```\nand the server parses it.",
        f"> {LS}",
        f"The file contains:\n{LS}",
        f'{{"log": [{LS}]}}',
        '{"name": "Ada", "arguments": {}}',
        '{"name": "ls", "description": "Lists", "parameters": {}}',
        "Calls go in <tool_call> tags.",
        f"Qwen writes <tool_call>{LS}</tool_call> and the server parses it.",
        f"{LS}\nA server wraps that in <tool_call> tags.",
        f"Here is the fixture.\n```python\nREPLY = {LS}\n```",
        'Here is the test.\n```python\nexpected = [ls(path="/")]\n```',
        f"> The page ends with {LS}",
        f"I won’t run this:\n{LS}",
        f"I didn't run it:\n{LS}",
        f"Por ejemplo:\n{LS}",
        f"{LS}\nNever run this one:\n{LS}",
    ],
)
def test_a_quoted_call_is_an_answer(text):
    assert find_calls(text, ["ls"]) is None


@pytest.mark.parametrize(
    "prose",
    [
        "It looks like the test fails.",
        "You can see the fault above. Let me look.",
        "The fault is here:\n```python\nx = 1\n```",
    ],
)
def test_a_remark_before_markup_does_not_make_it_a_quotation(prose):
    asked = "Show me where this function call is made."
    found = find_calls(f"{prose}\n<tool_call>{LS}</tool_call>", ["ls"], asked)
    assert (len(found.calls), found.prose) == (1, prose)


@pytest.mark.parametrize("text", [each for each in CALLS if each.startswith(("<", "{", "`", "[T"))])
def test_two_calls_are_both_found(text):
    assert len(find_calls(f"{text}\n{text}", ["ls"]).calls) == 2


def test_a_quoted_call_does_not_run_beside_a_meant_one():
    text = f"<tool_call>{LS}</tool_call>\nThe page asks for `{WRITE}`, which is odd."
    assert find_calls(text, ["ls", "write_file"]).calls == []


def test_json_that_the_user_pasted_is_an_answer():
    assert find_calls(json.dumps(json.loads(LS), indent=2), ["ls"], f"Indent this: {LS}") is None


def test_gemmas_values_keep_their_types_and_their_text():
    text = '<|tool_call>call:f{a:<|"|>x: "y"\n<|"|>,b:[{c:true}],d:2}<tool_call|>'
    assert find_calls(text, ["f"]).calls[0].args == {"a": 'x: "y"\n', "b": [{"c": True}], "d": 2}


@given(
    st.lists(st.sampled_from([*CALLS, "<think>", "</think>", "`", "{", '"', "\n", "\ud83d"])), st.integers(0)
)
def test_no_text_breaks_the_parsers(pieces, cut):
    text = "".join(pieces)[: cut % 500]
    found = find_calls(split_reasoning(text)[1], ["ls"])
    assert found is None or all(isinstance(each.args, dict) for each in found.calls)


def test_a_call_as_text_runs_through_approvals(run):
    model = ScriptedModel([f"<think>Hm.</think>Writing.\n{WRITE}", "done"])
    agent = create_deep_agent(model, interrupt_on={"write_file": True}, checkpointer=InMemorySaver())
    assert contents(run(agent, "go", "1")) == {}
    state = run(agent, decide("approve"), "1")
    assert (contents(state), state["messages"][1].text) == ({"/a": "x"}, "Writing.")


def test_xml_values_get_the_schemas_types(run):
    def xml(name, **args):
        values = "".join(f"<parameter={key}>\n{value}\n</parameter>" for key, value in args.items())
        return f"<function={name}>{values}</function>"

    todos = [{"content": "a", "status": "pending"}]
    text = xml("write_file", file_path="/a", content="[1]") + xml("write_todos", todos=json.dumps(todos))
    state = run(create_deep_agent(ScriptedModel([text, "done"])), "go")
    assert (contents(state), state["todos"]) == ({"/a": "[1]"}, todos)


def test_a_model_that_calls_natively_is_asked_once(run):
    with ModelServer([WRITE, WRITE]) as server:
        state = run(create_deep_agent(server.client("anthropic")), "go")
    assert "as text" in server.requests[1].messages[-1].text
    assert ([each.text for each in state["messages"]], contents(state)) == (["go", WRITE], {})


def test_an_unreadable_call_is_asked_for_again(run):
    model = ScriptedModel(['<tool_call>{"name": "ls", "arguments": {path}}</tool_call>', WRITE, "done"])
    assert contents(run(create_deep_agent(model), "go")) == {"/a": "x"}


@pytest.mark.parametrize("log", [WRITE, json.dumps(json.loads(WRITE), indent=2), f'{{"steps": [{WRITE}]}}'])
def test_a_call_repeated_from_a_file_does_not_run(run, log):
    model = ScriptedModel([call("read_file", file_path="/log"), WRITE])
    agent = create_deep_agent(model, middleware=[FilesystemMiddleware(line_numbers=True)])
    files = {"/log": {"content": log, "encoding": "utf-8"}}
    state = run(agent, {"messages": [("user", "Print /log")], "files": files})
    assert (state["messages"][-1].text, list(contents(state))) == (WRITE, ["/log"])


def test_calls_that_the_provider_found_malformed_do_not_run(run):
    bad = ended("", "schema_enforcement_failed", tool_calls=[call("write_file", file_path="/a", content="x")])
    state = run(create_deep_agent(ScriptedModel([bad, "done"])), "go")
    assert (contents(state), results(state)[0].status) == ({}, "error")


def test_a_call_that_the_provider_dropped_is_asked_for_again(run):
    model = ScriptedModel([ended("I'll write it.", "MALFORMED_FUNCTION_CALL"), WRITE, "done"])
    assert contents(run(create_deep_agent(model), "go")) == {"/a": "x"}


def test_names_and_lists_are_repaired(run):
    todos = [{"content": "a", "status": "pending"}]
    calls = [
        call("write_todos", todos=json.dumps(todos)),
        call("write_file<|channel|>commentary", file_path="/a", content="[1]"),
        call("functions.ls", path="/"),
    ]
    with ModelServer([calls, "done"]) as server:
        state = run(create_deep_agent(server.client("openai")), "go")
    assert [each.status for each in results(state)] == ["success"] * 3
    assert (state["todos"], contents(state)) == (todos, {"/a": "[1]"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<think>a `b</think>\n\nYes.", "Yes."),
        ("Hm.\n</think>\n\nYes.", "Yes."),
        ("<think>a</think><think>b</think>Yes.", "Yes."),
        ("<think>never closed", ""),
        ("One.\n<think>a</think>\nTwo.", "One.\nTwo."),
        ("Use <think>x</think> tags.", None),
        ("```\n<think>x</think>\n```", None),
        ("<tool_call>\n<think>x</think>\n", None),
    ],
)
def test_reasoning_is_told_from_words(text, words):
    assert split_reasoning(text)[1] == (text if words is None else words)


def test_reasoning_is_in_no_answer_or_report(run):
    model = ScriptedModel([task("x"), "<think>a</think>Report.", "<think>b</think>", "<think>c</think>Yes."])
    state = run(create_deep_agent(model), "go")
    answer = state["messages"][-1]
    assert (results(state)[0].text, answer.text) == ("Report.", "Yes.")
    assert answer.content_blocks[0] == {"type": "reasoning", "reasoning": "c"}


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("raw", "kept"),
    [
        ("<think>a</think>\nIt is [x] < `y`.", "It is [x] < `y`."),
        (f"Looking.\n<tool_call>{LS}</tool_call>", "Looking."),
        (f"Looking.\n```json\n{LS}\n```", "Looking."),
        (f"Say {LS} to it.", f"Say {LS} to it."),
        ("a\ud83d\ude00 \ud83d", "a😀 \ufffd"),
    ],
)
def test_a_stream_shows_what_the_thread_keeps(raw, kept, size):
    words = StreamedWords()
    shown = "".join(words.add(raw[start : start + size]) for start in range(0, len(raw), size))
    assert (shown + words.finish(kept)).strip() == kept


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("api", "reason"), [("openai", "length"), ("anthropic", "max_tokens")])
def test_cut_text_is_continued(run, api, reason, streaming):
    with ModelServer([ended("One tw", reason), ended("o thr", reason), "ee."]) as server:
        state = run(create_deep_agent(server.client(api, streaming=streaming)), "go")
    assert ([each.text for each in state["messages"]], state["stop_reason"]) == (
        ["go", "One two three."],
        None,
    )
    assert server.requests[2].messages[-2].text == "One two thr"


@pytest.mark.parametrize(
    ("budget", "text", "reason"),
    [(None, "aaaa", "output_limit"), (Budget(max_model_calls=2), "aa", "max_model_calls")],
)
def test_text_that_never_ends_is_kept_and_marked(run, budget, text, reason):
    state = run(create_deep_agent(ScriptedModel(lambda _: ended("a", "length")), budget=budget), "go")
    assert (state["messages"][-1].text, state["stop_reason"]) == (text, reason)


def test_a_subagents_unfinished_report_is_marked(run):
    state = run(create_deep_agent(ScriptedModel([task("x"), *[ended("a", "length")] * 4, "done"])), "go")
    assert results(state)[0].text.startswith("aaaa\n\nThis report is incomplete")
    assert state["stop_reason"] is None


def test_a_continuation_may_call_a_tool(run):
    with ModelServer([ended("First I", "max_tokens"), call("ls", path="/"), "done"]) as server:
        state = run(create_deep_agent(server.client("anthropic")), "go")
    assert [each.type for each in state["messages"]] == ["human", "ai", "human", "ai", "tool", "ai"]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("api", "reason"), [("openai", "content_filter"), ("anthropic", "refusal")])
@pytest.mark.parametrize("calls", [[], [call("write_file", file_path="/a", content="x")]])
def test_a_refusal_stops_the_run_and_the_thread_goes_on(run, api, reason, streaming, calls):
    with ModelServer([ended("", reason, tool_calls=calls), "Gladly."]) as server:
        # Each async run has an event loop of its own, which a kept connection would outlive.
        client = server.client(api, streaming=streaming, default_headers={"Connection": "close"})
        agent = create_deep_agent(client, checkpointer=InMemorySaver())
        state = run(agent, "go", "1")
        assert (state["stop_reason"], len(server.requests), contents(state)) == (reason, 1, {})
        assert run(agent, "something else", "1")["stop_reason"] is None


@pytest.mark.parametrize(
    "refused",
    [AIMessage("", additional_kwargs={"refusal": "No."}), AIMessage([{"type": "refusal", "refusal": "No."}])],
)
def test_the_words_of_a_refusal_are_the_answer(run, refused):
    state = run(create_deep_agent(ScriptedModel([refused])), "go")
    assert (state["messages"][-1].text, state["stop_reason"]) == ("No.", "refusal")


def test_a_paused_turn_goes_on(run):
    with ModelServer([ended("Searching.", "pause_turn"), " Found."]) as server:
        state = run(create_deep_agent(server.client("anthropic")), "go")
    assert server.requests[1].messages[-1].type == "ai"
    assert (state["messages"][-1].text, state["stop_reason"]) == ("Searching. Found.", None)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_half_a_surrogate_pair_is_replaced(run, api, streaming):
    first = AIMessage("a\ud83d", tool_calls=[call("write_file", file_path="/a", content="b\ud83d")])
    with ModelServer([first, "c\ude00"]) as server:
        agent = create_deep_agent(server.client(api, streaming=streaming), checkpointer=InMemorySaver())
        state = run(agent, "go", "1")
    assert (state["messages"][-1].text, contents(state)) == ("c\ufffd", {"/a": "b\ufffd"})


def test_a_summary_is_whole_and_holds_no_reasoning():
    def summary(reply):
        return drive(Writer(ScriptedModel([reply]), "Sum up.", None).write(SYNC, [HumanMessage("hi")], 1000))

    assert summary("<think>a</think>Short\ud83d") == "Short\ufffd"
    with pytest.raises(ValueError, match="cut off"):
        summary(ended("The user wa", "length"))
    with pytest.raises(ValueError, match="empty"):
        summary("<think>a</think>")
