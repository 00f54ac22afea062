"""MCP over HTTP, and signing in, against a real server on loopback. No browser opens."""

import asyncio
import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from mcp.shared.auth import OAuthClientInformationFull

from benthic.cli.commands.mcp import slash
from benthic.cli.session.mcp import Server
from benthic.cli.session.mcp_connection import Connection
from benthic.cli.session.opening import open_session
from benthic.testing import ScriptedModel, call
from tests.support.command import served_by
from tests.support.oauth_mcp_server import OAuthServer, browse
from tests.support.providers import ModelServer
from tests.support.services import free_port

STORED = Path(__file__).parents[1] / "released/mcp-tokens-1.sql"


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """The addresses that a browser was asked to open."""
    urls = []
    monkeypatch.setattr("webbrowser.open", lambda url: (urls.append(url), browse(url)))
    return urls


def with_id(name, **arguments):
    return {**call(name, **arguments), "id": "1"}


def configure(home, server, **entry):
    (home / "mcp.json").write_text(json.dumps({"wiki": {"url": server.url, **entry}}))


def session_in(project):
    return open_session(project, {"learning": False}, model=ScriptedModel([]))


def test_one_sign_in_lasts_until_it_is_revoked(benthic, benthic_home, opened):
    with OAuthServer() as wiki, ModelServer(["Alone.", call("wiki__page", size=3), "Done."]) as model:
        configure(benthic_home, wiki)
        ran = benthic("run", "go", *served_by(model))
        assert ran.out == "Alone.\n" and "needs sign-in: run `benthic mcp login wiki`" in ran.err
        assert benthic("mcp").out == "wiki  needs sign-in: benthic mcp login wiki\n"
        assert not opened and not wiki.count("/register")

        assert benthic("mcp", "login", "wiki").out == "wiki: connected, 1 tool\n"
        asked = dict(wiki.requests)["/authorize"]
        assert (asked["code_challenge_method"], asked["resource"]) == ("S256", wiki.url)
        assert wiki.count("/.well-known/oauth-authorization-server") and wiki.count("/register") == 1
        stored = benthic_home / "mcp-tokens/oauth.sqlite3"
        assert [stat.S_IMODE(each.stat().st_mode) for each in (stored, stored.parent)] == [0o600, 0o700]

        assert benthic("run", "go", "--yes", *served_by(model)).out == "Done.\n"
        assert model.requests[-1].messages[-1].text == "~~~" and wiki.count("/token") == 1

        wiki.provider.access_tokens.clear()
        assert "connected" in benthic("mcp", "list").out and wiki.count("/token") == 2

        wiki.provider.access_tokens.clear()
        wiki.provider.refresh_tokens.clear()
        assert "needs sign-in" in benthic("mcp", "list").out and len(opened) == 1

        assert benthic("mcp", "login", "wiki").status == 0
        assert benthic("mcp", "logout", "wiki").out.startswith("Signed out of wiki.")
        assert "needs sign-in" in benthic("mcp", "list").out
        assert "weren't signed in" in benthic("mcp", "logout", "wiki").out

        stored.write_bytes(b"damaged" * 100)
        assert f"can't use {stored.parent}" in benthic("mcp", "list").out


async def test_the_chat_signs_in_and_survives_a_token_revoked_in_mid_session(project, benthic_home, opened):
    with OAuthServer() as wiki:
        configure(benthic_home, wiki)
        async with session_in(project) as session:
            assert await slash(session, "") == "wiki  needs sign-in: /mcp login wiki" and not session.tools
            await slash(session, "login wiki")
            wiki.provider.access_tokens.clear()
            assert (await session.tools[0].ainvoke(with_id("wiki__page"))).text == "~"

            wiki.provider.access_tokens.clear()
            wiki.provider.refresh_tokens.clear()
            refused = await session.tools[0].ainvoke(with_id("wiki__page"))
            assert refused.status == "error" and "didn't run" in refused.text and "login wiki" in refused.text
            assert "needs sign-in" in await slash(session, "") and len(opened) == 1

            await slash(session, "login wiki")
            assert (await session.tools[0].ainvoke(with_id("wiki__page"))).text == "~"
            await slash(session, "logout wiki")
            assert not session.tools


@pytest.mark.parametrize("secret", [None, "s3cret"])
def test_a_client_that_was_registered_beforehand(benthic, benthic_home, secret):
    with OAuthServer(registers=False) as wiki:
        configure(benthic_home, wiki)
        assert '"clientId"' in benthic("mcp", "login", "wiki").err
        port = free_port()
        wiki.provider.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret=secret,
            redirect_uris=[f"http://localhost:{port}/callback"],
            token_endpoint_auth_method="client_secret_post" if secret else "none",
        )
        oauth = {"clientId": "ours", "callbackPort": port, "clientSecret": secret}
        if secret:
            configure(benthic_home, wiki, oauth=oauth)
            assert 'needs "issuer"' in benthic("mcp", "login", "wiki").err
            oauth["issuer"] = wiki.origin
        configure(benthic_home, wiki, oauth=oauth)
        assert benthic("mcp", "login", "wiki").out == "wiki: connected, 1 tool\n"
        assert "connected" in benthic("mcp", "list").out
        assert benthic("mcp", "logout", "wiki").out.startswith("Signed out")
        if secret:
            assert not wiki.provider.refresh_tokens


def test_a_header_that_is_refused_is_a_failure_and_no_sign_in(benthic, benthic_home):
    with OAuthServer() as wiki:
        configure(benthic_home, wiki, headers={"authorization": "Bearer old"})
        assert "HTTP 401" in benthic("mcp", "list").out
        assert "credentials of its own" in benthic("mcp", "login", "wiki").err


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_server_that_comes_back_is_used_again(project, benthic_home, transport):
    first = OAuthServer(protected=False, transport=transport).__enter__()
    configure(benthic_home, first, type=transport)
    async with session_in(project) as session:
        [tool] = session.tools
        assert len((await tool.ainvoke(with_id("wiki__page", size=1_200_000))).text) == 1_200_000
        await asyncio.to_thread(first.__exit__)
        failed = await tool.ainvoke(with_id("wiki__page"))
        # The end of an SSE stream may be noticed only during the call, which then "may have run".
        assert failed.status == "error" and (transport == "sse" or "didn't run" in failed.text)
        with OAuthServer(protected=False, transport=transport, port=first.port):
            assert (await tool.ainvoke(with_id("wiki__page"))).text.startswith("~")


async def test_stored_tokens_still_open(project, benthic_home):
    (benthic_home / "mcp-tokens").mkdir()
    with closing(sqlite3.connect(benthic_home / "mcp-tokens/oauth.sqlite3")) as database:
        database.executescript(STORED.read_text())
    url = STORED.read_text().split()[1]  # from its first line; nothing is sent there
    tokens = await (await Connection("wiki", Server(url=url), project)._auth()).get_tokens()
    assert tokens.access_token.startswith("test_access_token") and tokens.refresh_token


async def test_the_command_that_is_offered_works_for_a_name_with_a_space(project, benthic_home, capsys):
    with OAuthServer() as wiki:
        (benthic_home / "mcp.json").write_text(json.dumps({"my wiki": {"url": wiki.url}}))
        async with session_in(project) as session:
            assert "`benthic mcp login 'my wiki'`" in capsys.readouterr().err
            offered = (await slash(session, "")).partition("/mcp ")[2]
            assert await slash(session, offered) == "my wiki: connected, 1 tool"
