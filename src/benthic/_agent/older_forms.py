"""Middleware that lets older forms of programs run."""

import inspect
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benthic._core.io import IO
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request
from benthic._core.models import DEFAULT_MODELS, model_from_environment, resolve_model


def default_model() -> BaseChatModel:
    if (spec := model_from_environment()) is None:
        raise ValueError(
            'The agent has no model. Pass model="provider:name" to create_deep_agent, or set one of '
            f"{', '.join(DEFAULT_MODELS)}."
        )
    return resolve_model(spec)


class UnchosenModel(BaseChatModel):
    """Stands in where no model was given and the environment has no key yet."""

    @cached_property
    def chosen(self) -> BaseChatModel:
        return default_model()

    @property
    def _llm_type(self) -> str:
        return "unchosen"

    # These two go straight to the chosen model, so that a call is traced and counted once.
    def invoke(self, *args: Any, **kwargs: Any) -> AIMessage:
        return self.chosen.invoke(*args, **kwargs)

    async def ainvoke(self, *args: Any, **kwargs: Any) -> AIMessage:
        return await self.chosen.ainvoke(*args, **kwargs)

    def _generate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.invoke(messages, stop=stop, **kwargs))])


class ChooseModel(Middleware):
    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        return await handler(request.override(model=await io.run(getattr, request.model, "chosen")))


class Transforms(Middleware):
    """Calls a middleware's `transform_request` and `transform_response` around each model call."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    @staticmethod
    def needed_by(middleware: object) -> bool:
        return hasattr(middleware, "transform_request") or hasattr(middleware, "transform_response")

    @property
    def name(self) -> str:
        return f"{self._owner.name}.transforms"

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        response = await handler(await self._apply(io, "transform_request", request))
        return await self._apply(io, "transform_response", response)  # type: ignore[no-any-return]

    async def _apply(self, io: IO, method: str, value: Any) -> Any:
        if (transform := getattr(self._owner, method, None)) is None:
            return value
        result = await (
            transform(value) if inspect.iscoroutinefunction(transform) else io.run(transform, value)
        )
        return value if result is None else result
