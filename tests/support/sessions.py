"""The command's `Session` in this process, with a scripted model and scripted answers."""

import re
from contextlib import asynccontextmanager

from benthic.cli.session.events import Call
from benthic.cli.session.opening import open_session
from benthic.testing import ScriptedModel, call


class Person:
    """A frontend that answers "y", "a" (always), or with any other words a rejection that has them."""

    def __init__(self, session, answers):
        self.session, self.answers, self.asked, self.results = session, list(answers), [], []

    async def show(self, event):
        if isinstance(event, Call) and event.result is not None:
            self.results.append(str(event.result.text))

    async def ask(self, action):
        self.asked.append(action)
        answer = self.answers.pop(0)
        if answer == "a":
            self.session.policy.always(action["name"], action["args"])
        return {"type": "approve"} if answer in ("y", "a") else {"type": "reject", "message": answer}


@asynccontextmanager
async def scripted_session(folder, script=(), thread=None, **flags):
    flags = {"learning": False, "check_work": False, **flags}
    async with open_session(folder, flags, thread, model=ScriptedModel(script)) as session:
        yield session


async def turn(session, *answers):
    """Run a turn that asks exactly as many questions as there are answers."""
    person = Person(session, answers)
    assert (await session.turn("go", person)).status == "done"
    assert not person.answers
    return person


def sh(command, **args):
    return call("execute", command=command, **args)


def on_job(tool, **args):
    """A scripted call about the job that was last named."""
    return lambda messages: call(
        tool, job_id=re.findall(r"job-[0-9a-f]{6}", " ".join(each.text for each in messages))[-1], **args
    )
