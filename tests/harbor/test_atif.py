"""`benthic threads export --format atif`, on threads of a scripted model behind the real OpenAI client."""

import json

from langgraph.checkpoint.memory import InMemorySaver

from benthic.cli.commands.atif import trajectory
from benthic.testing import ScriptedModel, call
from tests.released.programs import config, say, summarizing_agent
from tests.support.command import served_by
from tests.support.providers import ModelServer


def delegate(description):
    return call("task", subagent_type="general-purpose", description=description)


def said(document):
    return [(step["source"], step["message"]) for step in document["steps"] if step["source"] != "system"]


def test_subagents_and_the_usage_of_every_turn_are_exported(benthic, project, validate):
    script = [delegate("Look."), call("ls", path="/"), "Empty.", "Nothing is there."]
    script += [delegate("Undone."), "Gone.", "Gone too."]
    script += [delegate("Make it."), call("execute", command="touch made")]
    with ModelServer(script) as server:
        for task in ("看一下", "To be rewound"):
            assert benthic("run", task, "-t", "job", *served_by(server)).status == 0
        assert benthic("rewind").status == 0
        assert benthic("run", "Make a file", "-t", "job", *served_by(server)).status == 3
    assert benthic("threads", "export", "job", "--format", "atif", "-o", "job.json").status == 0
    validate(project / "job.json")

    document = json.loads((project / "job.json").read_text())
    assert [text for _, text in said(document)] == ["看一下", "", "Nothing is there.", "Make a file", ""]
    finished, paused = document["subagent_trajectories"]
    assert said(finished) == [("user", "Look."), ("agent", ""), ("agent", "Empty.")]
    assert (said(paused)[0], paused["agent"]["name"]) == (("user", "Make it."), "general-purpose")
    (result,) = next(step for step in document["steps"] if "observation" in step)["observation"]["results"]
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": finished["trajectory_id"]}]

    metrics = [s["metrics"] for each in (document, finished, paused) for s in each["steps"] if "metrics" in s]
    totals = document["final_metrics"]
    assert totals["extra"]["model_calls"] == len(metrics) == 6
    assert totals["total_prompt_tokens"] == sum(each["prompt_tokens"] for each in metrics) > 0
    assert totals["total_cost_usd"] > finished["final_metrics"]["total_cost_usd"] > 0


async def test_every_compaction_is_a_step_and_its_summary_is_counted(tmp_path, validate):
    agent = summarizing_agent(ScriptedModel(lambda _: "Go on."), saver := InMemorySaver(), after=5)
    for number in range(5):
        await agent.ainvoke(say(str(number)), config("long"))
    document = await trajectory(saver, "long", None)
    (tmp_path / "long.json").write_text(json.dumps(document))
    validate(tmp_path / "long.json")

    assert "".join(step["source"][0] for step in document["steps"]) == "uauausauausa"
    compaction = document["steps"][5]
    assert compaction["extra"]["context_management"]["type"] == "compaction"
    assert "The user is counting." in compaction["observation"]["results"][0]["content"]
    assert document["final_metrics"]["extra"]["model_calls"] == 7
