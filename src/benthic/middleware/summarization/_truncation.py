"""Shortening the arguments of old file writes, for those who ask."""

from langchain_core.messages import AIMessage, AnyMessage

from ._limits import KEEP_MESSAGES, Limits, TruncateArgsSettings
from ._text import map_arguments, without_thinking
from ._view import View


class Truncation:
    def __init__(self, settings: TruncateArgsSettings) -> None:
        self._limits = Limits(settings.get("trigger"), settings.get("keep", KEEP_MESSAGES))
        self._longest = settings.get("max_length", 2000)
        self._ending = settings.get("truncation_text", "...(argument truncated)")

    def apply(self, view: View, tokens: int, window: int | None) -> list[AnyMessage] | None:
        """The view's messages with shorter arguments, or None if nothing is to change."""
        if not self._limits.reached(tokens, len(view.shown), window):
            return None
        kept = self._limits.first_kept(view.sizes, window)
        old = [map_arguments(m, self._cut) if isinstance(m, AIMessage) else m for m in view.shown[:kept]]
        if old == view.shown[:kept]:
            return None
        return [without_thinking(message) for message in (*old, *view.shown[kept:])]

    def _cut(self, tool: str, text: str) -> str:
        too_long = tool in ("write_file", "edit_file") and len(text) > self._longest
        return text[:20] + self._ending if too_long else text
