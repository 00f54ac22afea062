"""A plain LangChain agent whose scripted model makes whatever calls a test names."""

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benthic.testing import ScriptedModel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Driver:
    def __init__(self, run, *middleware, tools=(), checkpointer=None, thread="1", **model_fields):
        self.run, self.thread, self.replies = run, thread, []
        self.model = ScriptedModel(lambda _: self.replies.pop(0) if self.replies else "Done.", **model_fields)
        self.agent = create_agent(
            self.model, tools, middleware=middleware, checkpointer=checkpointer or InMemorySaver()
        )

    def turn(self, *replies, say="Go.", **state):
        """Run one turn with these replies, and return the tool results that it added."""
        self.replies[:] = replies
        return self._advance({"messages": [{"role": "user", "content": say}], **state})

    def resume(self, **decision):
        return self._advance(Command(resume={"decisions": [decision]}))

    def text(self, call):
        return self.turn(call)[0].content

    def _advance(self, given):
        before = len(self.state.get("messages", ()))
        self.result = self.run(self.agent, given, self.thread)
        return [message for message in self.result["messages"][before:] if isinstance(message, ToolMessage)]

    @property
    def state(self):
        return self.agent.get_state({"configurable": {"thread_id": self.thread}}).values

    @property
    def prompt(self):
        return self.model.requests[-1][0].text

    @property
    def offered(self):
        return [tool.name for tool in self.model.tools]


def put(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
