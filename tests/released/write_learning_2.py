"""Writes `learning-2`: version 2 of learning's tables and of its export. It is never rewritten.

python -m tests.released.write_learning_2
"""

import tempfile
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent, rewind
from benthic.memory import Learning
from benthic.testing import ScriptedModel, call
from tests.released import programs
from tests.released.programs import config, say
from tests.released.write import keep


def write(folder, journal):
    with Learning(folder / "tables", project="shop", review_after=10**9) as learning:
        ann = learning.of("ann")
        ann.add("user", "Allergic to peanuts")
        ann.pin_entry("user", "peanuts")
        ann.add("memory", "Billing runs in Frankfurt")
        ann.write_skill("release", programs.SKILL)
        model = ScriptedModel([call("skill_manage", action="view", name="release"), "Released.", "Noted."])
        agent = create_deep_agent(model, learning=learning, checkpointer=InMemorySaver(), journal=journal)
        agent.invoke(say("Billing runs in Frankfurt. Release it."), config("chat"))
        agent.invoke(
            {"messages": [{"role": "user", "content": "The heron is rewound.", "id": "heron"}]},
            config("chat"),
        )
        rewind(agent, config("chat"))
        ann.replace("memory", "Frankfurt", "Billing runs in Dublin")
        ann.export(folder / "export")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as journal:
        write(Path(scratch), journal)
        keep(Path(scratch), Path(__file__).with_name("learning-2"))
