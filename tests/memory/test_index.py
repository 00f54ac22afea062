import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, message_to_dict

from benthic.memory.index import SessionIndex, _postings
from benthic.memory.index._records import SCHEMA

MAY = datetime(2024, 5, 8, 12, tzinfo=UTC)


@pytest.fixture
def index(where):
    index = SessionIndex(where)
    yield index
    index.close()


def said(*texts):
    return [{"role": "user", "content": text, "id": text} for text in texts]


def texts(messages):
    return [message.text for message in messages]


def test_a_hit_has_its_place_date_and_neighbours(index):
    at = MAY.astimezone(timezone(timedelta(hours=9)))
    index.add("ann", "t", said("one", "two"), at=at)
    index.add("ann", "other", said("between"))
    index.add("ann", "t", [AIMessage("a zebra", id="m", name="Bot"), *said("four")], at=at)
    hit = index.search("ann", "zebras?", neighbours=2)[0]
    assert (hit.thread_id, hit.message_id, hit.role, hit.name, hit.text) == (
        "t",
        "m",
        "assistant",
        "Bot",
        "a zebra",
    )
    assert hit.at.isoformat() == at.isoformat()
    assert (texts(hit.before), texts(hit.after)) == (["one", "two"], ["four"])
    assert index.search("ann", "giraffe") == []


def test_users_are_apart_and_do_not_affect_each_others_scores(index):
    index.add("ann", "t", said("a zebra", "a horse"), at=MAY)
    before = index.search("ann", "zebra horse")
    for other in ("Ann", "ann ", "%", "ann' OR '1'='1"):
        assert index.search(other, "zebra") == index.read(other, "t") == index.threads(other) == []
        assert index.around(other, "t", "a zebra") == index.export(other) == []
        assert index.add(other, "t", said("a zebra", "zebra zebra")) == 2
    assert index.forget("%") == index.forget_thread("Ann", "t") == 2
    assert index.search("ann", "zebra horse") == before


def test_every_form_of_message_is_read(index):
    blocks = [{"type": "text", "text": "blocks"}, {"type": "image", "base64": "AAAA"}, {"type": "thinking"}]
    given = [HumanMessage("object"), {"type": "ai", "content": blocks}, ("assistant", "pair"), "string"]
    given += [message_to_dict(AIMessage("saved")), {"role": "user", "content": "number", "id": 0}]
    skipped = [SystemMessage("x"), ToolMessage("x", tool_call_id="1"), {"role": "assistant", "content": None}]
    assert index.add("ann", "t", skipped + given) == 6
    assert texts(index.read("ann", "t")) == ["object", "blocks", "pair", "string", "saved", "number"]


@pytest.mark.parametrize("with_ids", [True, False])
def test_adding_is_repeatable(index, with_ids):
    whole = ["hi", "hello", "yes", "done", "yes", "done again", "bye"]
    messages = [HumanMessage(text, id=str(n) if with_ids else None) for n, text in enumerate(whole)]
    ways = {
        "growing": [(0, 2), (0, 2), (0, 4), (0, 7)],
        "turn by turn": [(0, 2), (2, 4), (4, 6), (2, 4), (6, 7), (0, 7)],
        "sliding": [(0, 3), (2, 5), (3, 7)],
    }
    for thread, slices in ways.items():
        assert sum(index.add("ann", thread, messages[start:stop]) for start, stop in slices) == 7
        assert texts(index.read("ann", thread)) == whole


def test_a_changed_message_replaces_the_old_text_in_place(index):
    index.add("ann", "t", [HumanMessage("a zebra", id="1"), *said("later")], at=MAY)
    assert index.add("ann", "t", [HumanMessage("a horse", id="1")]) == 0
    assert index.search("ann", "zebra") == []
    hit = index.search("ann", "horse")[0]
    assert (hit.position, hit.at) == (0, MAY)


def test_concurrent_adds_lose_and_repeat_nothing(index):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: index.add("ann", "t", said(f"zebra {n // 2}")), range(40)))
    assert [message.position for message in index.read("ann", "t")] == list(range(20))
    assert len(index.search("ann", "zebra", limit=100)) == 20


def test_any_text_can_be_stored_and_searched_for(index):
    @settings(max_examples=40)
    @given(st.text(st.characters()) | st.text("\"'?*%():-^\\\0\ud800 ANDOR年月2/"))
    def check(text):
        index.add("ann", "t", [HumanMessage(f"{text} zebra")])
        assert index.search("ann", f"zebra {text}")

    check()
    for query in ("", "?", "2024-13-45", "31 February", " ".join(map(str, range(9000))), "x" * 100_000):
        assert isinstance(index.search("ann", query), list)


def test_filters_apply_before_the_limit(index):
    for day in range(4):
        index.add("ann", f"day{day}", said("a zebra"), at=MAY + timedelta(days=day))

    def found(**filters):
        return [hit.thread_id for hit in index.search("ann", "zebra", limit=2, **filters)]

    assert found() == ["day3", "day2"]
    assert found(exclude_thread="day3") == ["day2", "day1"]
    assert found(since=MAY + timedelta(days=1), until=MAY + timedelta(days=2)) == ["day1"]


def test_scrolling_reading_listing_and_exporting(index):
    index.add("ann", "new", said("latest"), at=MAY + timedelta(days=1))
    index.add("ann", "old", said(*"abcdef"), at=MAY)
    assert texts(index.around("ann", "old", "b", before=3, after=2)) == list("abcd")
    assert texts(index.read("ann", "old", start=3, limit=2)) == list("de")
    listed = [(thread.thread_id, thread.messages, thread.preview) for thread in index.threads("ann")]
    assert listed == [("new", 1, "latest"), ("old", 6, "a")]
    assert [thread.updated for thread in index.threads("ann", limit=1)] == [MAY + timedelta(days=1)]
    assert [item["text"] for item in json.loads(json.dumps(index.export("ann")))] == ["latest", *"abcdef"]


def test_after_forgetting_a_thread_it_is_as_if_it_had_never_been(index):
    for part in range(6):
        for user, thread in (("ann", "gone"), ("ann", "kept"), ("bob", "kept")):
            index.add(user, thread, said(*(f"{thread} zebra {part} {n}" for n in range(50))), at=MAY)
    assert index.forget_thread("ann", "gone") == 300
    assert index.search("ann", "gone") == []
    assert index.search("ann", "zebra 3 7", limit=600) == index.search("bob", "zebra 3 7", limit=600)


@pytest.mark.parametrize("forget", [lambda i: i.forget("ann"), lambda i: i.forget_thread("ann", "t")])
def test_what_is_forgotten_leaves_the_files(tmp_path, forget):
    index, other_worker = SessionIndex(tmp_path), SessionIndex(tmp_path)
    for n in range(30):
        index.add("ann", "t", said(f"quixotl {n} " * 40))
        other_worker.add("bob", "t", said(f"zebra {n} " * 40))
    assert forget(index) == 30
    assert not [file for file in tmp_path.iterdir() if b"quixotl" in file.read_bytes()]
    assert other_worker.search("bob", "zebra")


def test_secrets_are_never_stored(index):
    key = "ghp_" + "a1B2" * 9
    index.add("ann", "t", [HumanMessage(f"push with {key} please")])
    assert texts(index.search("ann", "push")) == ["push with [secret] please"]
    assert index.search("ann", key) == []


def test_both_databases_rank_alike(tmp_path, postgres_url):
    results = []
    for index in (SessionIndex(tmp_path), SessionIndex(postgres_url)):
        for thread in range(7):
            words = [f"w{n % 7} w{n % 11} 北京{n % 3} {n}" for n in range(thread * 60, thread * 60 + 60)]
            index.add("ann", str(thread), said(*words), at=MAY)
        results.append([index.search("ann", query, limit=40) for query in ("w1 w9", "北京 2", "in May w3")])
    assert results[0] == results[1] and all(results[0])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda index: index.add(None, "t", []), "user_id must be a string"),
        (lambda index: index.add("", "t", []), "user_id must be 1 to"),
        (lambda index: index.search("ann\0", "x"), "without NUL"),
        (lambda index: index.add("ann", "t", "hello"), "list of messages"),
        (lambda index: index.add("ann", "t", [*said("a"), {"body": "x"}]), "needs 'content'"),
        (lambda index: index.add("ann", "t", said("a"), at="today"), "must be a datetime"),
        (lambda index: index.search("ann", None), "must be a string"),
        (lambda index: index.search("ann", "x", limit=-1), "0 or more"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(tmp_path, call, error):
    index = SessionIndex(tmp_path)
    with pytest.raises((TypeError, ValueError), match=error):
        call(index)
    assert index.threads("ann") == []


def test_a_new_turn_without_ids_does_not_read_its_thread(index, monkeypatch):
    turns = [[("user", f"question {n}"), ("assistant", "OK")] for n in range(3)]
    with monkeypatch.context() as patch:
        patch.delattr("benthic.memory.index._adding._without_repeats")
        assert [index.add("ann", "t", turn) for turn in turns] == [2, 2, 2]
    assert [index.add("ann", "t", turn) for turn in turns] == [0, 0, 0]
    assert len({message.message_id for message in index.read("ann", "t")}) == 6


def test_a_search_prefers_its_project_and_labels_the_others(index):
    for project in ("shop", None, "blog"):
        index.add("ann", str(project), said("We deploy on Fridays"), project=project)
    assert [hit.project for hit in index.search("ann", "deploy", project="shop")] == ["shop", None, "blog"]
    assert [hit.project for hit in index.search("ann", "deploy", project="blog")] == ["blog", None, "shop"]
    assert [thread.project for thread in index.threads("ann")] == ["blog", None, "shop"]
    assert len({hit.score for hit in index.search("ann", "deploy")}) == 1


def tool_turn(output, **arguments):
    return [
        HumanMessage("Fix the build", id="ask"),
        AIMessage("", id="act", tool_calls=[{"name": "execute", "args": arguments, "id": "1"}]),
        ToolMessage(output, id="result", name="execute", tool_call_id="1"),
        AIMessage("It is fixed", id="reply"),
    ]


def test_tool_calls_and_results_are_found(index):
    turn = tool_turn("\x1b[31mImportError\x1b[0m: no libzstd", command="cd app\nmake wheel")
    assert [index.add("ann", "t", turn, tools=True) for _ in range(2)] == [4, 0]
    call, result = index.search("ann", "make wheel")[0], index.search("ann", "ImportError")[0]
    assert (call.role, call.name) == ("tool_call", "execute")
    assert call.text == 'execute command="cd app\nmake wheel"'
    assert (result.role, result.name, result.text) == ("tool", "execute", "ImportError: no libzstd")

    function = {"name": "read_file", "arguments": '{"path": "/etc/fstab"}'}
    index.add("ann", "openai", [{"role": "assistant", "tool_calls": [{"function": function}]}], tools=True)
    assert index.search("ann", "fstab")[0].text == 'read_file path="/etc/fstab"'


def test_tools_are_bounded_and_masked_and_keep_their_errors(tmp_path):
    index, key = SessionIndex(tmp_path), "ghp_" + "a1B2" * 9
    noise = f"compiling with {key}\n" * 900
    output = f"first\n{noise}fatal: bad object\n{noise}last"
    index.add("ann", "t", tool_turn(output, content=noise, path="/a.txt", password="opensesame"), tools=True)
    _, call, result, _ = texts(index.read("ann", "t"))
    assert len(call) <= 2000 and call.endswith('path="/a.txt" password="[secret]"')
    assert len(result) <= 4000 and all(part in result for part in ("first", "fatal: bad object", "last"))
    assert "a1B2" not in call + result


def test_forgetting_some_messages_closes_the_gap(index):
    index.add("ann", "t", tool_turn("a zebra", command="zebra"), tools=True)
    assert index.forget_messages("ann", "t", ["ask", "act", "unknown"]) == 2
    index.add("ann", "t", said("later"))
    kept = [(message.position, message.text) for message in index.read("ann", "t")]
    assert kept == [(0, "a zebra"), (1, "It is fixed"), (2, "later")]
    assert index.search("ann", "build") == index.search("ann", "zebra", exclude_thread="t") == []
    assert texts(index.search("ann", "zebra")[0].after) == ["It is fixed"]


def test_a_repeat_without_an_id_gets_a_free_id_after_a_gap_closed(tmp_path):
    index = SessionIndex(tmp_path)
    index.add("ann", "t", ["yes", *said("a", "b"), "yes", "c"])
    index.forget_messages("ann", "t", ["a", "b"])
    assert index.add("ann", "t", ["yes", "d"]) == 2


def test_an_export_imports_whole(index, tmp_path):
    at = MAY.astimezone(timezone(timedelta(hours=9)))
    index.add("ann", "t", tool_turn("a zebra " * 900, command="ls"), at=at, project="shop", tools=True)
    index.add("ann", "t", ["yes", HumanMessage("yes", name="Ann")])
    index.add("ann", "other", said("a zebra"))
    records = json.loads(json.dumps(index.export("ann")))
    other = SessionIndex(tmp_path / "another machine")
    with pytest.raises(ValueError, match="Message 8 of the export has no 'message_id'"):
        other.import_messages("bob", [*records, {"thread_id": "t"}])
    assert [other.import_messages("bob", records) for _ in range(2)] == [7, 0]
    assert other.export("bob") == records
    assert other.search("bob", "zebra") == index.search("ann", "zebra")


def test_dropped_postings_are_made_again_even_if_that_is_interrupted(index, monkeypatch):
    index.add("ann", "t", said(*(f"zebra {n}" for n in range(300))), at=MAY)
    before = index.search("ann", "zebra 7 299")
    with index._database.write(SCHEMA, "ann") as tx:
        tx.run("DELETE FROM benthic_entries")
    build = _postings._build

    def fail_on_the_second_block(tx, user_id, block):
        if block:
            raise KeyboardInterrupt
        build(tx, user_id, block)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_postings, "_build", fail_on_the_second_block)
        index.add("ann", "t", said("lost"))
    assert index.search("ann", "zebra 7 299") == before
