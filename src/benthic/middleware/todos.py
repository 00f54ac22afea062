"""A plan that the agent keeps in `state["todos"]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentState, OmitFromInput
from langchain_core.messages import ToolMessage
from langgraph.types import Command
from pydantic import Field
from typing_extensions import TypedDict

from benthic._core.io import IO
from benthic._core.middleware import Middleware
from benthic._core.scope import step_local
from benthic._core.tools import Arguments, Context, make_tool
from benthic._langgraph.step import current_step

_WRITE = (
    "Replace your todo list. Use it for work of three or more steps: plan first, keep the current step "
    "in_progress, and mark each one completed as soon as it is."
)
_READ = "Show your todo list."


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class _TodoState(AgentState[Any]):
    todos: NotRequired[Annotated[list[Todo], OmitFromInput]]


class _Write(Arguments):
    todos: list[Todo] = Field(description="The whole list.")


@dataclass
class _Writer:
    """The one call that may write the list in this step, since the key takes one value a step."""

    call_id: str | None = None


class TodoListMiddleware(Middleware):
    """Adds the `write_todos` and `read_todos` tools."""

    state_schema = _TodoState
    private_keys = ("todos",)

    def __init__(self) -> None:
        self.tools = [
            make_tool("write_todos", _WRITE, _Write, _write, idempotent=True),
            make_tool("read_todos", _READ, Arguments, _read, idempotent=True),
        ]


async def _write(io: IO, runtime: Context, args: _Write) -> Command[Any] | ToolMessage:
    step, writer = current_step(), step_local(_Writer)
    with step.lock:
        if writer.call_id is None:
            writer.call_id = runtime.tool_call_id
    if writer.call_id != runtime.tool_call_id or step.writes("todos"):
        text = "Error: not applied. Call write_todos once in a reply, with the whole list."
        return ToolMessage(text, tool_call_id=runtime.tool_call_id, name="write_todos", status="error")
    done = sum(todo["status"] == "completed" for todo in args.todos)
    message = ToolMessage(
        f"Updated todo list: {done} of {len(args.todos)} done.", tool_call_id=runtime.tool_call_id
    )
    return Command(update={"todos": args.todos, "messages": [message]})


async def _read(io: IO, runtime: Context, args: Arguments) -> str:
    todos: Sequence[Todo] = runtime.state.get("todos") or ()
    return "\n".join(f"[{todo['status']}] {todo['content']}" for todo in todos) or "The todo list is empty."
