"""Messages as they wait in the job queue, and as the reviewer reads them."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from benthic._core.messages import is_user_turn
from benthic.text.secrets import mask_secrets

RECENT = 24  # messages that the reviewer reads at length; it gets a digest of the rest
DIGEST = 16_000
_RECENT_LENGTH = {"user": 4000, "assistant": 1500, "tool": 600}
_DIGEST_LENGTH = {"user": 1000, "assistant": 200, "tool": 100}

Record = dict[str, Any]


def spoken(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What the user and the agent said to each other."""
    return [m for m in messages if (is_user_turn(m) or isinstance(m, AIMessage)) and m.text.strip()]


def for_engine(messages: Sequence[BaseMessage]) -> list[Record]:
    return [{"id": m.id, "role": m.type, "content": mask_secrets(m.text)} for m in spoken(messages)]


def for_review(messages: Sequence[BaseMessage]) -> list[Record]:
    records = []
    for message in messages:
        if is_user_turn(message):
            role, text = "user", str(message.text)
        elif isinstance(message, AIMessage):
            calls = [
                f"{c['name']}({json.dumps(c['args'], ensure_ascii=False, default=str)})"
                for c in message.tool_calls
            ]
            role, text = "assistant", "\n".join([message.text, *calls]).strip()
        elif isinstance(message, ToolMessage):
            role, text = "tool", ("(failed) " if message.status == "error" else "") + message.text
        else:
            continue
        # Masked with a margin first, so that the cut can't leave half a secret.
        length = _RECENT_LENGTH[role]
        records.append(
            {"id": message.id, "role": role, "text": cut(mask_secrets(cut(text, length + 8000)), length)}
        )
    return records


def distinct(records: Sequence[Record]) -> list[Record]:
    """Each message once: a step that is run again queues its messages again."""
    return list(
        {record["id"] or place: record for place, record in enumerate(records) if "id" in record}.values()
    )


def transcript(records: Sequence[Record]) -> str:
    """One JSON object a line, so that a tool's output can't pose as the user."""
    earlier, recent = records[:-RECENT], records[-RECENT:]
    lines = {
        place: _line(r["role"], cut(r["text"], _DIGEST_LENGTH[r["role"]])) for place, r in enumerate(earlier)
    }
    room, digest = DIGEST, {}
    for place in sorted(lines, key=lambda place: (earlier[place]["role"] != "user", -place)):
        if (room := room - len(lines[place])) < 0:
            break
        digest[place] = lines[place]
    parts = ["Earlier messages, shortened:", *(digest[p] for p in sorted(digest)), ""] if earlier else []
    return "\n".join([*parts, "The latest messages:", *(_line(r["role"], r["text"]) for r in recent)])


def cut(text: str, length: int) -> str:
    """The text, or if it is too long, its two ends."""
    return text if len(text) <= length else f"{text[: length // 2]} […] {text[-length // 2 :]}"


def _line(role: str, text: str) -> str:
    return json.dumps({role: text}, ensure_ascii=False)
