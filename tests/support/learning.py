"""Driving an agent that has `Learning`, with scripted models."""

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic.testing import ScriptedModel, call

TOKEN = "ghp_" + "a1B2" * 9


def config(thread="1", user="ann"):
    return {"configurable": {"thread_id": thread, "user_id": user}}


def agent_with(learning, script=None, **options):
    """A plain agent and its model, which by default always answers "OK"."""
    model = ScriptedModel(script or (lambda _: "OK"))
    middleware = [*options.pop("middleware", ()), learning]
    return create_agent(model, middleware=middleware, checkpointer=InMemorySaver(), **options), model


def reviewer(*calls):
    """A model that makes these calls in every review, and then stops."""
    return ScriptedModel(
        lambda messages: "Done." if messages[-1].type == "tool" or not calls else list(calls)
    )


def remember(content, target="user"):
    return call("memory", action="add", target=target, content=content)


def skill(name, description, body):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def create(name, description="Release the shop to staging", body="1. Run make build.\n2. Run make push."):
    return call("skill_manage", action="create", name=name, content=skill(name, description, body))


def results(messages):
    return [message for message in messages if isinstance(message, ToolMessage)]


def texts(learning, target="user", user="ann"):
    return [entry.text for entry in learning.of(user).entries(target)]


def prompt(model, request=-1):
    return model.requests[request][0].text


class ListEngine:
    """An engine that recalls all that a user said."""

    def __init__(self):
        self.turns = []

    def store(self, user_id, thread_id, messages):
        self.turns.append((user_id, thread_id, [(message.type, message.text) for message in messages]))

    def recall(self, user_id, query, limit=5):
        return [turn[0][1] for user, _, turn in self.turns if user == user_id][:limit]

    def forget(self, user_id):
        self.turns = [turn for turn in self.turns if turn[0] != user_id]
