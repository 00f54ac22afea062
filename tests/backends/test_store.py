import asyncio
from dataclasses import dataclass

import pytest
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from benthic.backends import CompositeBackend, StoreBackend, store
from tests.support.stores import open_store

pytestmark = pytest.mark.filterwarnings("ignore:StoreBackend has no")


def on(kept, *labels):
    return StoreBackend(namespace=lambda _: labels or ("n",), store=kept)


@pytest.mark.parametrize("kind", ["memory", "other store", "sqlite", "postgres"])
def test_items_that_others_wrote_are_files(kind, request):
    with open_store(
        kind, request.getfixturevalue("postgres_url") if kind == "postgres" else ":memory:"
    ) as kept:
        backend = on(kept)
        assert backend.ls("/").entries == []
        kept.put(("n",), "/lines.txt", {"content": ["a", "b"], "created_at": "then", "owner": "x"})
        kept.put(("n",), "bare.txt", {"content": "c"})
        kept.put(("n",), "/newer.txt", {"content": "c", "encoding": "zstd"})
        kept.put(("n",), "prefs", {"theme": "dark"})
        kept.put(("n", "child"), "/theirs.txt", {"content": "d"})
        assert [(one["path"], one["size"]) for one in backend.ls("/").entries] == [
            ("/bare.txt", 1),
            ("/lines.txt", 3),
        ]
        assert (
            backend.edit("/lines.txt", "a\nb", "z").error is backend.edit("/bare.txt", "c", "z").error is None
        )
        assert {"content": "z", "created_at": "then", "owner": "x"}.items() < kept.get(
            ("n",), "/lines.txt"
        ).value.items()
        assert kept.get(("n",), "bare.txt").value["content"] == "z"
        assert "not a file" in backend.write("/prefs", "x", overwrite=True).error
        assert "newer version" in backend.read("/newer.txt").error


def test_ls_loads_only_its_own_folder():
    with SqliteStore.from_conn_string(":memory:") as kept:
        backend = on(kept)
        backend.upload_files([(f"/d{number % 10}/{number}", b"x") for number in range(50)])
        statements = []
        kept.conn.set_trace_callback(statements.append)
        assert len(backend.ls("/d3").entries) == 5 and len(backend.ls("/").entries) == 10
        loading = " ".join(one for one in statements if "value" in one)
        assert "/d3/3" in loading and "/d4" not in loading and "LIMIT" not in loading


def test_writes_reach_the_stores_index_and_expiry():
    index = {
        "dims": 2,
        "embed": lambda texts: [[1.0, float("cat" in text)] for text in texts],
        "fields": ["content"],
    }
    kept = InMemoryStore(index=index)
    on(kept).upload_files([("/a", b"dog"), ("/b", b"cat")])
    assert kept.search(("n",), query="cat", limit=1)[0].key == "/b"
    with SqliteStore.from_conn_string(":memory:", ttl={"default_ttl": 5}) as kept:
        on(kept).write("/a", "x")
        assert kept.conn.execute("SELECT ttl_minutes FROM store").fetchall() == [(5,)]


async def test_an_async_store_serves_many_tasks_on_its_own_loop():
    async with AsyncSqliteStore.from_conn_string(":memory:") as kept:
        backend = on(kept)
        await backend.awrite("/a", "END")
        await asyncio.gather(*(backend.aedit("/a", "END", "x END") for _ in range(80)))
        assert (await backend.aread("/a")).file_data["content"] == "x " * 80 + "END"
        with pytest.raises(RuntimeError, match="is async"):
            backend.write("/b", "x")


def test_labels_are_escaped_without_collisions():
    kept, labels = InMemoryStore(), ["a.b@example.com", "a%2Eb@example%2Ecom", "a_b@example_com", "张三"]
    assert [on(kept, label).write("/a", label).error for label in labels] == [None] * 4
    assert [on(kept, label).read("/a").file_data["content"] for label in labels] == labels


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        (lambda _: ("a*",), "disallowed"),
        (lambda _: (), "empty"),
        (lambda _: (None,), "must be a string"),
        (lambda _: "alice", "tuple"),
        (lambda _: ({}["user"],), "KeyError: 'user'"),
        (lambda rt: (rt.context.user,), "unavailable"),
    ],
)
def test_a_bad_namespace_is_never_a_shared_one(factory, words):
    kept = InMemoryStore()
    with pytest.raises((ValueError, TypeError, RuntimeError), match=words):
        StoreBackend(namespace=factory, store=kept).write("/a", "x")
    assert kept.list_namespaces() == []


@pytest.mark.parametrize(
    ("factory", "namespace"),
    [
        (None, ("bot", "filesystem")),
        (lambda rt: (rt.context.user,), ("ada",)),
        (lambda ctx: (ctx.runtime.context.user, str(len(ctx.state["messages"]))), ("ada", "1")),
    ],
)
def test_the_namespace_and_the_store_come_from_the_run(factory, namespace):
    @dataclass
    class Context:
        user: str

    def node(state):
        StoreBackend(namespace=factory).write("/a", "x")

    kept = InMemoryStore()
    graph = StateGraph(MessagesState, Context).add_node(node).set_entry_point("node").compile(store=kept)
    graph.invoke({"messages": ["hi"]}, {"metadata": {"assistant_id": "bot"}}, context=Context("ada"))
    assert kept.get(namespace, "/a").value["content"] == "x"


def test_two_routes_without_namespaces_stay_apart_and_warn_once(monkeypatch):
    monkeypatch.setattr(store, "_warned", False)
    kept = InMemoryStore()
    with pytest.warns(UserWarning, match="all users share") as caught:
        backend = CompositeBackend(
            on(kept), {"/a/": StoreBackend(store=kept), "/b/": lambda rt: StoreBackend(rt, store=kept)}
        )
        assert [backend.write(path, path).error for path in ("/a/x", "/b/x")] == [None, None]
    assert len(caught) == 1
    assert [one["text"] for one in backend.grep("/").matches] == ["/a/x", "/b/x"]
    assert kept.get(("filesystem",), "/x").value["content"] == "/a/x"
