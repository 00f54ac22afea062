"""A thread whose messages bear the marks of hooks, modes, attachments, rejections and the small profile."""

import json
from pathlib import Path

from langchain_core.messages import messages_from_dict

from benthic._core import keys
from benthic._core.messages import is_user_turn
from benthic.testing import ScriptedModel
from tests.support.sessions import Person, scripted_session

TEXT = Path(__file__).with_name("marks-1.json").read_text(encoding="utf-8")


def test_each_mark_is_still_known_and_only_the_users_words_start_turns():
    messages = messages_from_dict(json.loads(TEXT))
    names = {name for each in messages for name in (*each.additional_kwargs, *each.response_metadata)}
    marks = {name for name in names if name.startswith("benthic_")}
    assert len(marks) == 8 and marks <= {value for value in vars(keys).values() if isinstance(value, str)}
    typed = [each.text for each in messages if is_user_turn(each)]
    assert typed == ["Read @notes.txt and tidy up.", "Make a plan.", "What does notes.txt say?"]


async def test_the_thread_goes_on_and_the_model_sees_what_it_held(tmp_path):
    async with scripted_session(tmp_path) as session:
        session.model = model = ScriptedModel(["Going on."])
        await session.agent().aupdate_state(
            session.config, {"messages": messages_from_dict(json.loads(TEXT))}
        )
        assert (await session.turn("Go on.", Person(session, []))).answer == "Going on."
    seen = "\n".join(each.text for each in model.requests[0])
    for held in ("A note.", "Keep lib small.", "Today is a holiday.", "Never write b.txt.", "Look again."):
        assert held in seen
