"""The review for a model of a few billion parameters, which can't be trusted to choose tool calls.

It is asked one thing about each of the user's messages, and must answer in a JSON schema. The request always
starts with the same text, so that a local server reads that part once. It writes no skills.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage

from benthic.memory._review.transcript import cut
from benthic.memory._storage.jobs import Record
from benthic.memory._storage.likeness import topic, words
from benthic.memory._storage.records import Target
from benthic.memory._storage.tables import Rows, scopes
from benthic.memory._tools.edits import MemoryCall

_MAX_MESSAGE = 600  # characters
_MAX_RELATED = 3

_INSTRUCTIONS = """\
Sort a user's message to a coding assistant into one kind.
task: asks for work now.
question: asks for information.
chat: small talk, or true only today.
personal: a lasting fact about the user.
preference: how the user always wants things done.
project: a lasting rule or fact of this project.
For the last three, also give the fact in a short sentence, and the number of a saved fact that it replaces.

Rename foo to bar and use a loop.
{"kind":"task"}
I'm tired today. Thanks!
{"kind":"chat"}
I teach chemistry. Can you plot this?
{"kind":"personal","fact":"Teaches chemistry"}
No, always ask before you delete files.
{"kind":"preference","fact":"Always ask before deleting files"}
We log with zap here. Add a line.
{"kind":"project","fact":"Logs with zap"}"""

_NOTHING = ["task", "question", "chat"]
_TARGETS: dict[str, Target] = {"personal": "user", "preference": "user", "project": "memory"}


class Saved(NamedTuple):
    target: Target
    text: str


def worth_asking(records: Sequence[Record]) -> list[str]:
    """The user's messages, each once, without those too short to hold a fact."""
    texts = [cut(record["text"], _MAX_MESSAGE) for record in records if record["role"] == "user"]
    return [text for text in dict.fromkeys(texts) if len(words(text)) > 1]


def related_entries(rows: Rows, project: str | None, text: str) -> list[Saved]:
    """The few entries that share most words with a message, which it might replace."""
    saved = [Saved("user", entry.text) for entry in rows.items("user", None).values()]
    for scope in scopes(project):
        saved += [Saved("memory", entry.text) for entry in rows.items("memory", scope).values()]
    about = topic(text)
    related = [each for each in saved if about & topic(each.text)]
    related.sort(key=lambda each: -len(about & topic(each.text)))
    return related[:_MAX_RELATED]


def ask(model: BaseChatModel, text: str, known: Sequence[Saved]) -> list[MemoryCall]:
    """The calls that save the message's lasting fact, if the model finds one."""
    listing = "".join(f"Saved {number}: {each.text}\n" for number, each in enumerate(known, 1))
    request = [SystemMessage(_INSTRUCTIONS), HumanMessage(listing + text)]
    constrained = model.with_structured_output(_schema(len(known)), method="json_schema")
    answer: Any = constrained.invoke(request, {"run_name": "learning_review"})
    target = _TARGETS.get(answer["kind"])
    fact = answer.get("fact", "").strip()
    if target is None or not _is_grounded(fact, text):
        return []
    if answer.get("replaces") in range(1, len(known) + 1):
        old = known[answer["replaces"] - 1]
        if old.target == target:  # or one project's rule would replace what holds for all
            return [MemoryCall(action="replace", target=target, old_text=old.text, content=fact)]
    return [MemoryCall(action="add", target=target, content=fact)]


def _schema(known: int) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "kind": {"type": "string", "enum": [*_NOTHING, *_TARGETS]},
        "fact": {"type": "string", "maxLength": 200},
    }
    if known:
        properties["replaces"] = {"type": "integer", "enum": list(range(known + 1))}
    return {
        "title": "review",
        "type": "object",
        "properties": properties,
        "required": ["kind"],
        "additionalProperties": False,
    }


def _is_grounded(fact: str, text: str) -> bool:
    """A small model may copy an example, or make a fact up."""
    stated = topic(fact)
    return bool(stated) and 2 * len(stated & words(text)) >= len(stated)
