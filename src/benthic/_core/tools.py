"""Tools written once for sync and async runs, with short schemas that are built once."""

import copy
from collections.abc import Callable, Coroutine, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from benthic._core.io import ASYNC, IO, SYNC, drive

Context = ToolRuntime[Any, Any]

_BY_POSITION: Any = None


class Arguments(BaseModel):
    """The base of a tool's arguments."""

    # LangChain passes nothing at all to a tool whose schema has no field.
    runtime: Annotated[Any, InjectedToolArg, SkipJsonSchema()] = Field(default=None, exclude=True)


A = TypeVar("A", bound=Arguments)


class _Schema(dict[str, Any]):
    """A JSON schema that also serves callers who expect a pydantic class."""

    def model_json_schema(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))


class _Tool(StructuredTool):
    @property
    def tool_call_schema(self) -> Any:
        if isinstance(self.args_schema, type) and issubclass(self.args_schema, Arguments):
            return _Schema(_schema(self.args_schema), title=self.name, description=self.description)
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

    def call(*given: Any, runtime: ToolRuntime = _BY_POSITION, **values: Any) -> Any:
        return drive(run(SYNC, *_bound(arguments, given, runtime, values)))

    async def acall(*given: Any, runtime: ToolRuntime = _BY_POSITION, **values: Any) -> Any:
        return await run(ASYNC, *_bound(arguments, given, runtime, values))

    metadata = {"idempotent": True} if idempotent else None
    return _Tool(
        name=name,
        description=description,
        args_schema=arguments,
        func=call,
        coroutine=acall,
        metadata=metadata,
    )


def is_built_in(tool: object) -> bool:
    """Whether `make_tool` made this tool. A user's tool may have the same name."""
    schema = getattr(tool, "args_schema", None)
    return isinstance(schema, type) and issubclass(schema, Arguments)


def parsed_arguments(tool: Any, args: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The arguments as a built-in tool will take them, or None if it won't. Other tools' are left alone."""
    if not is_built_in(tool):
        return args
    try:
        return dict(tool.args_schema.model_validate(args))
    except ValidationError:
        return None


def _bound(
    arguments: type[A], given: tuple[Any, ...], runtime: Any, values: dict[str, Any]
) -> tuple[Context, A]:
    """A direct call of a tool's function may go by position, with the runtime at any place."""
    names = (name for name in arguments.model_fields if name != "runtime")
    for each in given:
        if hasattr(each, "tool_call_id"):
            runtime = each
        elif (name := next(names, None)) is not None:
            values[name] = each
        else:
            raise TypeError(f"The tool was given too many arguments: {given!r:.200}.")
    return runtime, arguments.model_construct(**values)


@cache
def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    return _shorten(dereference_refs(arguments.model_json_schema()))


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
