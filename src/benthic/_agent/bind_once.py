"""Converts the tools for the provider once, where `create_agent` would at every step."""

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool

from benthic._core.middleware import Middleware, Request


class BindOnce(Middleware):
    """Must be the innermost: nothing but `create_agent` may see the model that it passes on."""

    def __init__(self) -> None:
        self._binder: _Binder | None = None

    def _edit_request(self, request: Request) -> Request:
        # With a response format, `create_agent` asks the model more than to bind.
        if not request.tools or request.response_format is not None:
            return request
        binder = self._binder
        if binder is None or binder.model is not request.model:
            binder = self._binder = _Binder(request.model)
        return request.override(model=cast(BaseChatModel, binder))


class _Binder:
    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        self._last: tuple[Any, Any] = None, None

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        known, bound = self._last
        if known == (list(map(_facts, tools)), options):
            return bound
        bound = self.model.bind_tools(tools, **options)
        # Any other result may be a model that keeps its tools in itself, and is shared.
        if isinstance(bound, RunnableBinding):
            self._last = ([_facts(_kept(tool)) for tool in tools], _kept(options)), bound
        return bound


def _facts(tool: Any) -> Any:
    if isinstance(tool, BaseTool):
        return tool, tool.name, tool.description, tool.args_schema, _kept(tool.extras)
    return tool


def _kept(value: Any) -> Any:
    """A copy of plain data, so that a later change in place is noticed."""
    if isinstance(value, dict):
        return {key: _kept(each) for key, each in value.items()}
    return list(map(_kept, value)) if isinstance(value, list) else value
