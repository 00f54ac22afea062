"""An agent whose script pays four people. As a program, it takes a folder and the step to do."""

import os
import sys
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from benthic import create_deep_agent
from benthic.middleware import CodeModeMiddleware
from benthic.testing import ScriptedModel, call
from tests.support.agents import decide, thread

SCRIPT = """\
import random, time
for name in ["ada", "bo", "cy", "di"]:
    try:
        print(pay(name=name, reference=f"{random.random()} {time.time()}"))
    except RuntimeError as error:
        print(name, "unknown" if "unknown" in str(error) else error)
"""


def main(folder, step):
    def pay(name: str, reference: str) -> str:
        """Pay someone."""
        with (folder / "paid").open("a") as log:
            print(name, file=log)
        if name == "cy":
            os._exit(9)
        return f"paid {name}"

    model = ScriptedModel(lambda seen: "Done." if seen[-1].type == "tool" else call("run_code", code=SCRIPT))
    with SqliteSaver.from_conn_string(str(folder / "threads.sqlite")) as saver:
        agent = create_deep_agent(
            model,
            [pay],
            middleware=[CodeModeMiddleware()],
            interrupt_on={"pay": {"when": lambda request: request.tool_call["args"]["name"] == "bo"}},
            checkpointer=saver,
            journal=folder / "journal",
        )
        inputs = {"start": {"messages": ["Pay."]}, "approve": decide("approve"), "recover": None}
        return agent.invoke(inputs[step], thread())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
