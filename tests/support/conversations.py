"""Conversations to summarize."""

from langchain_core.messages import AIMessage, HumanMessage

THREAD = {"configurable": {"thread_id": "t"}}


def chat(turns, filler=""):
    """`turns` questions with their answers, then one more question."""
    said = [
        (HumanMessage(f"question {n}{filler}"), AIMessage(f"answer {n}{filler}")) for n in range(turns + 1)
    ]
    return [message for pair in said for message in pair][:-1]


def texts(messages):
    return [message.text for message in messages if message.type != "system"]


def saved(state, folder="/conversation_history/"):
    """The text of the state's files under `folder`, by path."""
    return {path: data["content"] for path, data in state.get("files", {}).items() if path.startswith(folder)}


def is_summary_request(messages):
    return len(messages) == 1 and "<messages>" in messages[0].text
