"""The user's side of a conversation."""

from collections.abc import Iterable, Mapping

from langchain_core.messages import AnyMessage, HumanMessage


def from_user(text: str, files: Mapping[str, str]) -> list[HumanMessage]:
    """What the user typed, then its files: apart, so that learning doesn't take them for the user's words."""
    attached = "\n\n".join(f'<file path="{path}">\n{content}\n</file>' for path, content in files.items())
    marked = HumanMessage(attached, additional_kwargs={"lc_source": "attachment"})
    return [HumanMessage(text), marked] if files else [HumanMessage(text)]


def is_typed(message: AnyMessage) -> bool:
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def turns(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """The message that began each turn."""
    return list(filter(is_typed, messages))
