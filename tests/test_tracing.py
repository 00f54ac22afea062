"""OpenTelemetry, through OpenInference. It patches LangChain, so it gets a process of its own."""

import json
import os
import subprocess
import sys

from tests.support.services import ROOT, TOOLS, missing

PROGRAM = """
import asyncio, json
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from benthic import create_deep_agent
from benthic.testing import call
from tests.support.agents import by_task, task, thread

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
LangChainInstrumentor().instrument(tracer_provider=provider)
job = [call("ls", path="/"), "Seen."]
agent = create_deep_agent(by_task({"go": [[task("a"), task("b")], "Done."], "a": job, "b": job}))
for invoke in (agent.invoke, lambda *args: asyncio.run(agent.ainvoke(*args))):
    invoke({"messages": "go"}, thread("7"))
    print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
    exporter.clear()
"""


def test_a_run_with_subagents_is_one_trace():
    if not (TOOLS / "tracing").exists():
        missing("OpenInference", ".ci/install tracing")
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    env["PYTHONPATH"] = str(TOOLS / "tracing")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, cwd=ROOT, text=True)
    sync, in_loop = map(json.loads, output.splitlines())
    for spans in (sync, in_loop):
        by_id = {span["context"]["span_id"]: span for span in spans}
        assert len({span["context"]["trace_id"] for span in spans}) == 1
        assert [span["parent_id"] for span in spans if span["parent_id"] not in by_id] == [None]
        subagents = [span for span in spans if span["name"] == "general-purpose"]
        assert [by_id[span["parent_id"]]["name"] for span in subagents] == ["task", "task"]
        requests = [s["attributes"] for s in spans if s["attributes"]["openinference.span.kind"] == "LLM"]
        assert [(each["llm.token_count.total"], each["session.id"]) for each in requests] == [(110, "7")] * 6
