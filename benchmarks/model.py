"""The scripted model that drives both libraries."""

import asyncio
import os

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

TEXT = "".join(f"line {number} of a small file\n" for number in range(10))


class Model(BaseChatModel):
    """Replies with `script(messages)`: text, or a list of (tool, arguments)."""

    script: object
    delay: float = 0
    converts: bool = not os.environ.get("BENCH_BARE_MODEL")
    offered: list = []  # noqa: RUF012 (pydantic copies it)

    def __init__(self, script, **fields):
        super().__init__(script=script, profile={"max_input_tokens": 100_000_000}, **fields)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        """As real clients do, unless `converts` is off."""
        return self.bind(tools=list(map(convert_to_openai_tool, tools))) if self.converts else self

    def _generate(self, messages, *args, tools=(), **options):
        self.offered[:] = tools
        reply = self.script(messages)
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            calls = [
                {"name": name, "args": arguments, "id": f"call_{len(messages)}_{place}"}
                for place, (name, arguments) in enumerate(reply)
            ]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, *args, **options):
        await asyncio.sleep(self.delay)
        return self._generate(messages)


def cycle(steps):
    """A script that writes, reads and edits one file after another, for `steps` steps."""

    def script(messages):
        step = (len(messages) - 1 - (messages[0].type == "system")) // 2
        if step >= steps:
            return "Done."
        path = {"file_path": f"/notes/{step // 3}.txt"}
        calls = (
            ("write_file", {**path, "content": TEXT}),
            ("read_file", path),
            ("edit_file", {**path, "old_string": "line 5", "new_string": "edited 5"}),
        )
        return [calls[step % 3]]

    return script


def check_cycle(state, steps):
    results = [message for message in state["messages"] if message.type == "tool"]
    assert len(results) == steps, f"{len(results)} results of {steps}"
    assert all("line 9 of" in result.text for result in results[1::3]), results[1].text
    edited = [file["content"] == TEXT.replace("line 5", "edited 5") for file in state["files"].values()]
    assert edited == [True] * (steps // 3), "a file is missing or wrong"
