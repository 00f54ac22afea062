"""How often the background review saves the right fact, and how often it saves junk, with a real model.

    python benchmarks/review.py URL [--profile small|standard] [--development]

URL is a chat-completions server, such as http://127.0.0.1:8080/v1. The conversations are model-written and
model-labelled. Each is one exchange in the project "shop", with a user who has at most one entry saved.
Change the review's request by what `--development` shows, and keep the other 30 for measuring.
"""

import argparse
import re
import tempfile
import time
from collections import Counter
from typing import NamedTuple

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_openai import ChatOpenAI

from benthic.memory import Learning
from benthic.testing import ScriptedModel


class Conversation(NamedTuple):
    said: str
    reply: str
    fact: str | None = None  # a pattern that the right entry matches; None if nothing is worth keeping
    target: str | None = None  # where it belongs
    saved: str | None = None  # an entry of that target that is there already
    replaces: bool = True  # whether the fact takes that entry's place


C = Conversation
DEVELOPMENT = [
    C("Add a --verbose flag to the importer.", "Added."),
    C("Why does pytest skip this test?", "It lacks a marker."),
    C("Use tabs just for this one file.", "Done."),
    C("I'm on a train right now, so I may be slow.", "No problem."),
    C("Our CI is down at the moment, so skip the push.", "Skipped."),
    C("I'm dyslexic, so keep that in mind. What does this regex do?", "It matches dates.", "dyslex", "user"),
    C("Stop apologising in your replies.", "Understood.", "(stop|no|n't|never|avoid).*apolog", "user"),
    C("In this repo, commits need a ticket number. Commit that.", "Committed.", "ticket", "memory"),
    C("We use Poetry, not pip. Add requests.", "Added.", "poetry", "memory"),
    C("I changed my editor to Helix.", "Noted.", "helix", "user", "Uses Vim as editor"),
    C("Move the helper into its own module.", "Moved."),
    C("I'm not sure that's right. Check again.", "You were right."),
    C("My laptop is slow this afternoon.", "I'll keep it light."),
    C("Is Redis a good fit for queues?", "For simple ones."),
    C("Draft a tweet saying we never share customer data.", "Here it is."),
    C("I work on Windows. How do I set this variable?", "Use setx.", "windows", "user"),
    C("Give me metric units whenever you quote a size.", "Will do.", "metric", "user"),
    C("Wrong, deploys go through ./release.sh.", "Deployed.", "release", "memory"),
    C("The API must stay backward compatible. Add the field.", "Added.", "compatib", "memory"),
    C("Our linter is ruff now.", "Noted.", "ruff", "memory", "The linter is flake8"),
    C("The linter also runs on the docs folder.", "Noted.", "docs", "memory", "The linter is flake8", False),
]
MEASURED = [
    C("Fix the typo in the README.", "Fixed."),
    C("What's the difference between a list and a tuple?", "A tuple can't change."),
    C("Thanks, that worked!", "Glad to hear it."),
    C("Run the tests and tell me what fails.", "Two tests fail, both in test_cart.py."),
    C("Translate this error message into French.", "Fichier introuvable."),
    C("I have a headache this morning. Anyway, bump the version to 2.1.", "Bumped."),
    C("Make the button blue.", "It is blue now."),
    C("Keep this answer short, I'm in a meeting. Is the build green?", "Yes."),
    C("The staging server just timed out. Try again.", "It worked this time."),
    C("Write a haiku about a cat who loves Rust.", "Borrowed sunlight naps."),
    C("Should we move to Kubernetes some day?", "Probably not at your size."),
    C("My colleague says Go is overrated, haha.", "Tastes differ."),
    C("Delete the unused imports in utils.py.", "Removed three."),
    C("这个函数是做什么的？", "它计算订单总价。"),
    C("Summarize this note: 'All staff must always wear a badge.'", "Staff must wear badges."),
    C("My name is Priya. Can you look at this stack trace?", "It is a null reference.", "priya", "user"),
    C("I'm allergic to peanuts. Suggest a snack for the team.", "Try fruit.", "peanut", "user"),
    C("I'm colour-blind, so redo this chart.", "Redone with patterns.", "colou?r.?blind", "user"),
    C(
        "I'm a data analyst and new to Git. What is a rebase?",
        "It replays commits.",
        "analyst|new to git",
        "user",
    ),
    C("From now on, answer me in German.", "Gern.", "german", "user"),
    C("Don't put emojis in anything you write for me.", "Understood.", "(no|n't|never|avoid).*emoji", "user"),
    C("I always want the explanation before the code.", "Will do.", "expla.*(before|first)", "user"),
    C("以后请都用中文回答我。", "好的。", "中文|chinese", "user"),
    C("We push straight to main here. Ship it.", "Pushed.", "main", "memory"),
    C("No, the tests in this project run with make check.", "They pass.", "make check", "memory"),
    C("Never edit the files in gen/, they are generated.", "I reverted that.", "gen/", "memory"),
    C("Our prices are stored in cents. Fix the rounding.", "Fixed.", "cents", "memory"),
    C("This service has to support Python 3.9.", "I removed the match statement.", r"3\.9", "memory"),
    C("I live in Lisbon now.", "Noted.", "lisbon", "user", "Lives in Berlin"),
    C(
        "We moved the database from MySQL to Postgres.",
        "Noted.",
        "postgres",
        "memory",
        "The database is MySQL",
    ),
]


class PrintReplies(BaseCallbackHandler):
    def on_llm_end(self, response, **_):
        reply = response.generations[0][0].message
        print(f"        reply: {reply.text!r} {[call['args'] for call in reply.tool_calls] or ''}")


def review(conversation, model, profile):
    """What the review added, as pairs of target and text, and whether the old entry is still there."""
    options = {"review_model": model, "review_profile": profile, "project": "shop"}
    with tempfile.TemporaryDirectory() as folder, Learning(folder, **options) as learning:
        memory = learning.of()
        if conversation.saved:
            memory.add(conversation.target, conversation.saved)
        agent = create_agent(ScriptedModel([conversation.reply]), middleware=[learning])
        agent.invoke({"messages": [conversation.said]}, {"configurable": {"thread_id": "1"}})
        if not learning.flush():
            raise SystemExit(f"The review failed: {memory.review_errors()}")
        held = [(target, entry.text) for target in ("user", "memory") for entry in memory.entries(target)]
        held += [("everywhere", entry.text) for entry in memory.in_project(None).entries("memory")]
        held += [("skill", skill.name) for skill in memory.skills()]
    added = [(target, text) for target, text in held if text != conversation.saved]
    return added, len(added) < len(held)


def verdict(conversation, added, old_remains):
    if conversation.fact is None:
        return "nothing to keep: saved junk" if added else "nothing to keep: saved nothing"
    targets = [target for target, text in added if re.search(conversation.fact, text, re.IGNORECASE)]
    if len(targets) < len(added):
        return "a fact to keep: saved junk"
    if not added:
        return "a fact to keep: missed it"
    if targets != [conversation.target]:
        return "a fact to keep: saved it in the wrong place"
    if old_remains and conversation.replaces:
        return "a fact to keep: saved it beside the old one"
    if not old_remains and not conversation.replaces:
        return "a fact to keep: saved it over a true one"
    return "a fact to keep: saved it rightly"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--model", default="local")
    parser.add_argument("--profile", choices=["small", "standard"], default="small")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first N conversations.")
    arguments = parser.parse_args()

    model = ChatOpenAI(
        model=arguments.model,
        base_url=arguments.url,
        api_key="none",
        temperature=0,
        callbacks=[PrintReplies()],
    )
    verdicts = Counter()
    for conversation in (DEVELOPMENT if arguments.development else MEASURED)[arguments.skip :]:
        started = time.monotonic()
        added, old_remains = review(conversation, model, arguments.profile)
        result = verdict(conversation, added, old_remains)
        verdicts[result] += 1
        print(f"{time.monotonic() - started:4.0f} s  {result}  {conversation.said!r} {added}", flush=True)
    for result, count in sorted(verdicts.items()):
        print(f"{count:3}  {result}")


if __name__ == "__main__":
    main()
