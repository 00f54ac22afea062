"""A preference stated in one process is in the prompt of a new thread in another.

    python examples/learning.py                            # scripted models, no key
    python examples/learning.py --model openai:gpt-5-mini  # a real one

`--where` takes a directory or a Postgres URL. By default it is a temporary folder.
"""

import argparse
import subprocess
import sys
import tempfile

from benthic import create_deep_agent
from benthic.memory import Learning
from benthic.testing import ScriptedModel, call


def tell(where: str, model: str | None) -> None:
    preference = call("memory", action="add", target="user", content="Wants the idea first, then the code.")
    with Learning(where, review_model=model or ScriptedModel([preference, "Saved."])) as learning:
        agent = create_deep_agent(model or ScriptedModel(["Will do."]), learning=learning)
        say(agent, "monday", "When you explain something, give me the idea first and then the code.")
        learning.flush()  # a server needs no flush: it reviews a conversation once that has gone quiet
        for change in learning.of("ann").history():
            print(f"{change.source}: {change.summary}")


def ask(where: str, model: str | None) -> None:
    def quote_the_prompt(messages) -> str:
        profile = messages[0].text.partition("<user_profile>")[2].partition("</user_profile>")[0]
        return f"My prompt says: {profile.strip()}"

    with Learning(where) as learning:
        agent = create_deep_agent(model or ScriptedModel(quote_the_prompt), learning=learning)
        say(agent, "tuesday", "How do I like things explained?")


def say(agent, thread: str, text: str) -> None:
    result = agent.invoke({"messages": [text]}, {"configurable": {"thread_id": thread, "user_id": "ann"}})
    print(f"ann ({thread}): {text}\nagent: {result['messages'][-1].text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--where")
    parser.add_argument("--step", choices=["tell", "ask"])
    args = parser.parse_args()
    if args.step:
        {"tell": tell, "ask": ask}[args.step](args.where, args.model)
    else:
        with tempfile.TemporaryDirectory() as folder:
            for step in ("tell", "ask"):
                print(f"-- a new process, with {args.model or 'scripted models'} --", flush=True)
                options = ["--where", args.where or folder, "--step", step]
                subprocess.run([sys.executable, __file__, *sys.argv[1:], *options], check=True)
