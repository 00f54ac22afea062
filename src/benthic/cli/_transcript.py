"""A stored conversation, for the terminal or as Markdown."""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from rich.console import Console
from rich.text import Text

from benthic.cli import _describe
from benthic.cli._common import safe
from benthic.cli._markdown import Markdown
from benthic.cli._messages import is_typed


def show(console: Console, messages: Sequence[AnyMessage]) -> None:
    turn = 0
    for message in messages:
        if is_typed(message):
            turn += 1
            console.print("\n" * (turn > 1) + safe(f"[{turn}] > {message.text}\n"), style="bold")
        elif isinstance(message, AIMessage):
            if message.text.strip():
                console.print(Markdown(message.text))
            for call in message.tool_calls:
                line = safe(f"● {call['name']} {_describe.subject(call['name'], call['args'])}")
                console.print(Text(line, "dim"), no_wrap=True, overflow="ellipsis")


def to_markdown(title: str, messages: Sequence[AnyMessage]) -> str:
    parts = [f"# {title}"]
    for message in messages:
        if isinstance(message, ToolMessage):
            parts += [f"Result of `{message.name}`:", _describe.fenced(message.text)]
        elif isinstance(message, AIMessage):
            parts += ["## Assistant", message.text]
            for call in message.tool_calls:
                arguments = json.dumps(call["args"], ensure_ascii=False, indent=2)
                parts += [f"Call of `{call['name']}`:", _describe.fenced(arguments, "json")]
        else:
            parts += ["## User", message.text]
    return "\n\n".join(filter(None, parts))
