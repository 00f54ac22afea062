"""Tools written once for sync and async runs, with short schemas that are built once."""

from collections.abc import Callable, Coroutine
from functools import cache
from typing import Annotated, Any, TypeVar

from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, Field

from benthic._io import ASYNC, IO, SYNC, drive
from benthic._langgraph.tools import RuntimeTool

Context = ToolRuntime[Any, Any]


class Arguments(BaseModel):
    """The base of a tool's arguments."""

    # LangChain passes nothing at all to a tool whose schema has no field.
    runtime: Annotated[Any, InjectedToolArg] = Field(default=None, exclude=True)


A = TypeVar("A", bound=Arguments)


class _Tool(RuntimeTool):
    @property
    def tool_call_schema(self) -> Any:
        if isinstance(self.args_schema, type) and issubclass(self.args_schema, Arguments):
            return {**_schema(self.args_schema), "title": self.name, "description": self.description}
        return super().tool_call_schema


def make_tool(
    name: str,
    description: str,
    arguments: type[A],
    run: Callable[[IO, Context, A], Coroutine[Any, Any, Any]],
    *,
    idempotent: bool = False,
) -> BaseTool:
    """A tool that calls `run`. An idempotent one is run again, unasked, after a crash."""

    def call(runtime: ToolRuntime, **values: Any) -> Any:
        return drive(run(SYNC, runtime, arguments.model_construct(**values)))  # type: ignore[arg-type]

    async def acall(runtime: ToolRuntime, **values: Any) -> Any:
        return await run(ASYNC, runtime, arguments.model_construct(**values))  # type: ignore[arg-type]

    metadata = {"idempotent": True} if idempotent else None
    return _Tool(
        name=name,
        description=description,
        args_schema=arguments,
        func=call,
        coroutine=acall,
        metadata=metadata,
    )


@cache
def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    schema = dereference_refs(arguments.model_json_schema())
    del schema["properties"]["runtime"]
    return _shorten(schema)


def _shorten(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop what tells a model nothing: titles, and that an optional argument may be null."""
    short = {key: value for key, value in schema.items() if key not in ("title", "$defs")}
    if short.get("default", ...) is None:
        del short["default"]
        kinds = [kind for kind in short.get("anyOf", ()) if kind != {"type": "null"}]
        if len(kinds) == 1:
            del short["anyOf"]
            short = {**_shorten(kinds[0]), **short}
    if "properties" in short:
        short["properties"] = {name: _shorten(value) for name, value in short["properties"].items()}
    if "items" in short:
        short["items"] = _shorten(short["items"])
    return short
