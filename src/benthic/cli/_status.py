"""What a chat has used so far, and the status line that says it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len

from benthic.cli import _describe
from benthic.cli._events import Replied
from benthic.cli._session import Session

_COUNTS = ("model_calls", "input_tokens", "cached_tokens", "output_tokens")


@dataclass
class Status:
    session: Session
    context: int = 0
    _turns: list[Mapping[str, Any]] = field(default_factory=lambda: [{}])
    _unaccounted: int = 0

    def new_turn(self) -> None:
        self._turns.append({})

    def note(self, event: Replied) -> None:
        """Count a reply at once: a subagent's comes into the run's own account only later."""
        if usage := event.message.usage_metadata:
            self._unaccounted += usage["total_tokens"]
            if event.agent is None:
                self.context = usage["total_tokens"]

    def account(self, usage: Mapping[str, Any]) -> None:
        self._turns[-1], self._unaccounted = usage.get("agents", {}), 0

    def agents(self) -> dict[str, dict[str, Any]]:
        """The counts of each agent, and last of all under "total"."""
        names = dict.fromkeys(name for turn in self._turns for name in turn)
        rows = {name: _add([turn[name] for turn in self._turns if name in turn]) for name in names}
        return {**rows, "total": _add(list(rows.values()))}

    def line(self, width: int, *extras: str) -> str:
        """As much as fits: the extras go first, then the start of the model's name."""
        total, window = self.agents()["total"], self.session.window
        used = _describe.tokens(self.context) + (f"/{_describe.tokens(window)}" if window else "")
        spent = total["input_tokens"] + total["output_tokens"] + self._unaccounted
        facts = [
            f"context {used}",
            _describe.spent(spent, total["model_calls"]),
            _describe.cost(total["cost_usd"]),
        ]
        model = _describe.one_line(self.session.settings.model or "scripted")
        mode, short = self.session.policy.mode, model.rpartition("/")[2].split(":", 1)[-1]
        for parts in ([mode, model, *facts, *extras], [mode, short, *facts, *extras], [mode, short, *facts]):
            if cell_len(line := " · ".join(parts)) <= width:
                return line
        return " · ".join([mode, *facts, short])


def _add(rows: list[Mapping[str, Any]]) -> dict[str, Any]:
    costs: list[Any] = [row.get("cost_usd") for row in rows]
    counts = {key: sum(row.get(key, 0) for row in rows) for key in _COUNTS}
    return {**counts, "cost_usd": None if None in costs else sum(costs)}
