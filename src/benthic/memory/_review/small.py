"""The review for a model of a few billion parameters, which can't be trusted to choose tool calls.

It is asked one thing about each of the user's sentences, and must answer in a JSON schema. Each
request starts with the same text, so that a local server reads that part once. It writes no skills.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from benthic.memory._review.transcript import cut_middle
from benthic.memory._storage.jobs import Record
from benthic.memory._storage.records import Target
from benthic.memory._storage.tables import Rows, scopes
from benthic.memory._storage.wording import same_topic, topic, words
from benthic.memory._tools.edits import MemoryCall

_MAX_MESSAGE = 600  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n\n")

_INSTRUCTIONS = """\
Sort a sentence that a user sent to a coding assistant. Do not answer it.
task: asks for one piece of work.
temporary: small talk, or holds only for now or for this task.
personal: a lasting fact about the user.
preference: how the assistant should behave in future too.
project: a lasting rule or fact of the code, its tools or the team.
For the last three, also give the fact."""

# The examples are turns, since a small model follows those more closely than examples in its instructions.
_EXAMPLES = {
    "Rename foo to bar and use a loop.": {"kind": "task"},
    "We log with zap.": {"kind": "project", "fact": "Logs with zap"},
    "I'm at the airport today.": {"kind": "temporary"},
    "I teach chemistry, so plot this.": {"kind": "personal", "fact": "Teaches chemistry"},
    "Quit deleting files without asking.": {"kind": "preference", "fact": "Ask before deleting files"},
    "Leave out the comments this time.": {"kind": "temporary"},
    "No, icons belong in assets/ now.": {"kind": "project", "fact": "Icons belong in assets/"},
}
_TARGETS: dict[str, Target] = {"personal": "user", "preference": "user", "project": "memory"}
_SCHEMA = {
    "title": "review",
    "type": "object",
    "properties": {
        "kind": {"type": "string", "enum": ["task", "temporary", *_TARGETS]},
        "fact": {"type": "string", "maxLength": 200},
    },
    "required": ["kind"],
    "additionalProperties": False,
}

# The model takes a team's rule for the user's preference, and never admits that a saved fact is outdated.
# So the wording decides both. In another language, its choice of place stands and nothing is replaced.
_OF_THE_PROJECT = re.compile(r"(?i)\b(we|our|here|this (repo\w*|project|codebase))\b|[\w.]/|\w\.[a-z]{2,4}\b")
_A_CHANGE = re.compile(r"(?i)\b((?<!for )now(?! on)|changed|moved|switched|instead|no longer|any ?more)\b")
_AN_ADDITION = re.compile(r"(?i)\b(also|too|as well)\b")
# It also takes some plain orders for rules, so those aren't put to it.
_AN_ORDER = re.compile(
    r"(?i)(please )?(add|fix|move|rename|delete|remove|change|update|make|write|create|run|refactor)\b"
)
_LASTING = re.compile(r"(?i)\b(always|never|whenever|every|from now on|in future|sure)\b")


class Saved(NamedTuple):
    target: Target
    text: str


def worth_asking(records: Sequence[Record]) -> list[str]:
    """The user's sentences, each once, without plain requests and those too short to hold a fact.

    Shown a whole message, a small model attends to its request and overlooks a fact beside that.
    """
    texts = [cut_middle(record["text"], _MAX_MESSAGE) for record in records if record["role"] == "user"]
    sentences = dict.fromkeys(part.strip() for text in texts for part in _SENTENCE_END.split(text))
    return [text for text in sentences if len(words(text)) > 1 and not _is_plain_request(text)]


def _is_plain_request(sentence: str) -> bool:
    asks = sentence.endswith(("?", "\uff1f")) or _AN_ORDER.match(sentence)
    return bool(asks) and not _LASTING.search(sentence)


def saved_entries(rows: Rows, project: str | None) -> list[Saved]:
    saved = [Saved("user", entry.text) for entry in rows.items("user", None).values()]
    for scope in scopes(project):
        saved += [Saved("memory", entry.text) for entry in rows.items("memory", scope).values()]
    return saved


def ask(model: BaseChatModel, text: str, saved: Sequence[Saved]) -> MemoryCall | None:
    """The call that saves the sentence's lasting fact, if the model finds one."""
    request: list[BaseMessage] = [SystemMessage(_INSTRUCTIONS)]
    for said, reply in _EXAMPLES.items():
        request += [HumanMessage(said), AIMessage(json.dumps(reply, separators=(",", ":")))]
    constrained = model.with_structured_output(_SCHEMA, method="json_schema")
    answer: Any = constrained.invoke([*request, HumanMessage(text)], {"run_name": "learning_review"})

    target = _TARGETS.get(answer["kind"])
    fact = answer.get("fact", "").strip()
    if target is None or not _is_grounded(fact, text):
        return None
    if answer["kind"] == "preference" and _OF_THE_PROJECT.search(text):
        target = "memory"
    # Only within a target, or one project's rule would replace what holds for all.
    outdated = [old.text for old in saved if old.target == target and same_topic(old.text, fact)]
    if len(outdated) == 1 and _A_CHANGE.search(text) and not _AN_ADDITION.search(text):
        return MemoryCall(action="replace", target=target, old_text=outdated[0], content=fact)
    return MemoryCall(action="add", target=target, content=fact)


def _is_grounded(fact: str, text: str) -> bool:
    """Whether half of the fact's words are in the text. A small model may make a fact up."""
    stated = topic(fact)
    return bool(stated) and 2 * len(stated & words(text)) >= len(stated)
