"""Honcho's real client, against a stand-in for its server that matches on shared words."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from langchain_core.messages import HumanMessage

from benthic.memory.engines import HonchoEngine
from tests.support.engines import EngineContract, json_server, turn


class StandIn:
    def __init__(self):
        self.workspaces = {}  # name: {session: [message]}

    def __call__(self, method, target, body, headers):
        if headers["authorization"] != "Bearer key":
            return 401, {"detail": "Invalid key"}
        url = urlsplit(target)
        workspace, *rest = url.path.removeprefix("/v3/workspaces").strip("/").split("/")
        if body and not re.fullmatch(r"[a-zA-Z0-9_-]{1,100}", body.get("id", "none")):
            return 422, {"detail": "Invalid id"}
        common = {"workspace_id": workspace, "created_at": "2025-01-01T00:00:00Z", "is_active": True}
        if not workspace:
            self.workspaces.setdefault(body["id"], {})
            return 200, {**common, **body}
        sessions = self.workspaces[workspace]
        match method, rest:
            case "POST", ["peers"]:
                return 200, {**common, **body}
            case "POST", ["sessions"]:
                sessions.setdefault(body["id"], [])
                return 200, {**common, **body}
            case "POST", ["sessions", "list"]:
                page = int(parse_qs(url.query)["page"][0])
                items = [{**common, "id": name} for name in sessions][2 * page - 2 : 2 * page]
                return 200, {"items": items, "page": page, "size": 2, "pages": (len(sessions) + 1) // 2}
            case "POST", ["sessions", name, "messages"]:
                if len(body["messages"]) > 100 or any(len(m["content"]) > 25_000 for m in body["messages"]):
                    return 422, {"detail": "Too long"}
                added = [
                    {**common, **m, "id": "m", "session_id": name, "token_count": 1} for m in body["messages"]
                ]
                sessions[name] += added
                return 201, added
            case "POST", ["peers", _, "search"]:
                words = set(re.findall(r"\w+", body["query"].lower()))
                messages = [message for session in sessions.values() for message in session]
                messages.sort(key=lambda m: -len(words & set(re.findall(r"\w+", m["content"].lower()))))
                return 200, messages[: body["limit"]]
            case "DELETE", ["sessions", name]:
                del sessions[name]
                return 202, {}
            case "DELETE", []:
                if sessions:
                    return 409, {"detail": "The workspace has active sessions"}
                del self.workspaces[workspace]
                return 202, {}
        return 404, {"detail": "Not Found"}


class TestHoncho(EngineContract):
    @pytest.fixture
    def server(self):
        return StandIn()

    @pytest.fixture
    def engine(self, server):
        with json_server(server) as url:
            yield HonchoEngine(url, "key")

    def test_forgets_every_page_of_sessions_and_the_workspace(self, engine, server):
        for thread in "abcde":
            engine.store("ann", thread, turn("Hello"))
        engine.forget("ann")
        assert server.workspaces == {}

    def test_long_turns_are_split_and_nothing_is_lost(self, engine, server):
        messages = [HumanMessage("word " * 12_000), *turn("Hello") * 60]
        engine.store("ann", "1", messages)
        stored = server.workspaces["benthic--ann"]["1"]
        assert "".join(message["content"] for message in stored) == "".join(m.text for m in messages)
