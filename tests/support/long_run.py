"""A long thread against a provider's real client: compactions, a failed turn, a pause and a changed prompt.

`python -m tests.support.long_run FOLDER` runs Gemini's, whose client needs an environment of its own.
"""

import asyncio
import sys
from pathlib import Path

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benthic import create_deep_agent
from benthic._core.models import DEFAULT_MODELS, resolve_model
from benthic.backends import FilesystemBackend
from benthic.testing import call
from tests.support.providers import HttpError, ModelServer

THREAD = {"configurable": {"thread_id": "long"}}


@tool
def weather() -> str:
    """Today's weather."""
    return "Fine."


def long_run(folder, make_model, *, rules=None, streamed=False):
    """Run the thread on `make_model(url)`, and return the server. Streamed runs are async."""
    folder.mkdir()
    (folder / "log.txt").write_text("".join(f"{n}: the pump ran and then it stopped\n" for n in range(900)))
    steps = iter(
        [
            [call("ls", path="/"), call("read_file", file_path="/none")],
            HttpError(400, "The turn fails."),
            *(call("read_file", file_path="/log.txt", offset=n, limit=100) for n in range(0, 900, 100)),
            call("write_file", file_path="/notes.md", content="draft\n"),
            "Drafted.",
            HttpError(400, "The turn fails."),
            call("weather"),
            call("edit_file", file_path="/notes.md", old_string="draft", new_string="final"),
            "Finished.",
        ]
    )

    def script(messages):
        if not server.requests[-1].tools:
            return "The log is being read."
        step = next(steps)
        if isinstance(step, Exception):
            raise step
        return step

    saver = InMemorySaver()

    def turn(given, prompt="Be exact.", tools=()):
        """Each turn has a new agent, which knows only what was stored."""
        agent = create_deep_agent(
            model,
            list(tools),
            system_prompt=prompt,
            backend=FilesystemBackend(folder, virtual_mode=True),
            interrupt_on={"write_file": True},
            checkpointer=saver,
        )
        given = {"messages": given} if isinstance(given, str) else given

        async def stream():
            async for _ in agent.astream(given, THREAD, stream_mode="messages"):
                pass

        try:
            asyncio.run(stream()) if streamed else agent.invoke(given, THREAD)
        except Exception as error:
            if "The turn fails." not in str(error):
                raise
            return "failed"
        state = agent.get_state(THREAD)
        return "paused" if state.interrupts else state.values["messages"][-1].text

    with ModelServer(script, window=7000, rules=rules) as server:
        model = make_model(server.url)
        assert turn("Survey the log") == "failed"
        assert turn("Try again") == "paused"
        assert turn(Command(resume={"decisions": [{"type": "approve"}]})) == "Drafted."
        assert turn("Finish it") == "failed"
        assert turn("Please finish it", "Be brief.", [weather]) == "Finished."
    assert (folder / "notes.md").read_text() == "final\n"
    last = "".join(message.text for message in server.requests[-1].messages)
    assert all(words in last for words in ("The log is being read.", "Finish it", "Please finish it"))
    return server


def _check_gemini(folder):
    from langchain_google_genai import ChatGoogleGenerativeAI

    spec = DEFAULT_MODELS["GEMINI_API_KEY"]

    def make_model(url):
        return resolve_model(spec, base_url=url, api_key="key")

    long_run(folder / "whole", make_model)
    long_run(folder / "streamed", make_model, streamed=True)
    with ModelServer([HttpError(429, "You exceeded your current quota"), "Done."]) as server:
        model = ChatGoogleGenerativeAI(model=spec.partition(":")[2], base_url=server.url, api_key="key")
        events = list(create_deep_agent(model).stream({"messages": "Go"}, stream_mode="custom"))
    assert [event["seconds"] for event in events if event["type"] == "retry"] == [0.125]
    assert len(server.requests) == 2
    assert model.profile["tool_calling"] and model.profile.get("status") != "deprecated"


if __name__ == "__main__":
    _check_gemini(Path(sys.argv[1]))
