"""Each middleware that LangChain ships, through success and failure, and what a program can see of a run."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from langchain.agents import middleware as lc
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.compat.parity.scripts import ScriptedModel, call, stream

EMAIL = "ann@example.com"
PROBE, FAIL, FLAKY = call("probe", text="x"), call("fail"), call("flaky")
REFUSAL = AIMessage([{"type": "refusal", "refusal": "No."}], response_metadata={"output_version": "v1"})
TODOS = call("write_todos", todos=[{"content": "Plan", "status": "pending"}])


class UnavailableError(Exception):
    status_code = 503


def down(messages):
    return UnavailableError("The server is busy.")


class ClaudeLike(ScriptedModel):
    def _get_ls_params(self, *args, **kwargs):
        return {**super()._get_ls_params(*args, **kwargs), "ls_provider": "anthropic"}


class Classifier(BaseDecisionModel):
    """Gives one answer to every question, and is down if it has none."""

    model: str = "scripted"
    answer: dict | None = None

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        if self.answer is None:
            raise UnavailableError("The classifier is busy.")
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer))

    async def _aclassify(self, state, questions):
        return self._classify(state, questions)


@dataclass
class Case:
    """`middleware` is given a second model, which plays `other`, and a folder that holds /notes.txt."""

    middleware: Callable[[ScriptedModel, Path], lc.AgentMiddleware]
    script: list
    other: list = field(default_factory=list)
    text: str = "Go."
    decision: dict | None = None  # the answer to a pause
    model: type = ScriptedModel


def using(kind, *args, **options):
    return lambda other, folder: kind(*args, **options)


def model_retry(**options):
    return using(lc.ModelRetryMiddleware, max_retries=1, initial_delay=0, **options)


def tool_retry(**options):
    return using(lc.ToolRetryMiddleware, max_retries=1, initial_delay=0, **options)


def auto_mode(answer):
    return using(lc.AutoModeMiddleware, tools=["probe"], classifier=Classifier(answer=answer))


def router(answer):
    return lambda other, folder: lc.ModelRouterMiddleware(
        choices={"other": lc.ModelChoice(other, "Anything.")},
        instructions="Choose.",
        classifier=Classifier(answer=answer),
    )


def fallback(other, folder):
    return lc.ModelFallbackMiddleware(other)


def emulator(other, folder):
    return lc.LLMToolEmulator(tools=["probe"], model=other)


def selector(other, folder):
    return lc.LLMToolSelectorMiddleware(model=other, max_retries=0)


def selects(*names):
    return call("ToolSelectionResponse", tools=list(names))


def summarizer(other, folder):
    return lc.SummarizationMiddleware(other, trigger=("messages", 5), keep=("messages", 2))


def shell(**options):
    return lambda other, folder: lc.ShellToolMiddleware(folder, **options)


def file_search(other, folder):
    return lc.FilesystemFileSearchMiddleware(root_path=str(folder / "searched"), use_ripgrep=False)


def pii(strategy, **options):
    return using(lc.PIIMiddleware, "email", strategy=strategy, **options)


ASK = using(lc.HumanInTheLoopMiddleware, {"probe": True})
EDIT = {"type": "edit", "edited_action": {"name": "probe", "args": {"text": "edited"}}}
ROUTE = {"type": "choice", "choice": "other", "probabilities": {"other": 1}, "confidence": 1}
CLEAR = [lc.ClearToolUsesEdit(trigger=1, keep=1)]
SEARCH = call("tool_search", query="probe")
PROVIDER_SEARCH = using(lc.ProviderToolSearchMiddleware, searchable_tools=["probe"])

CASES = {
    "auto mode allows": Case(auto_mode({"type": "noul", "noul": 0.1}), [PROBE, "Done."]),
    "auto mode blocks": Case(auto_mode({"type": "noul", "noul": 0.9}), [PROBE, "Done."]),
    "auto mode is down": Case(auto_mode(None), [PROBE, "Done."]),
    "context editing clears": Case(using(lc.ContextEditingMiddleware, edits=CLEAR), [PROBE, FLAKY, "Done."]),
    "context editing passes on a bug": Case(using(lc.ContextEditingMiddleware), [KeyError("bug")]),
    "file search finds": Case(file_search, [call("grep_search", pattern="needle"), "Done."]),
    "file search leaves its root": Case(file_search, [call("glob_search", pattern="*", path="/.."), "Done."]),
    "approval approves": Case(ASK, [PROBE, "Done."], decision={"type": "approve"}),
    "approval edits": Case(ASK, [PROBE, "Done."], decision=EDIT),
    "approval rejects": Case(ASK, [PROBE, "Done."], decision={"type": "reject", "message": "No."}),
    "model limit ends": Case(using(lc.ModelCallLimitMiddleware, run_limit=1), [PROBE, "Done."]),
    "model limit raises": Case(
        using(lc.ModelCallLimitMiddleware, run_limit=1, exit_behavior="error"), [PROBE, "Done."]
    ),
    "fallback answers": Case(fallback, [down, down], other=[PROBE, "Done."]),
    "fallback is down too": Case(fallback, [down], other=[down]),
    "refusal lets an answer by": Case(using(lc.ModelRefusalMiddleware), ["Done."]),
    "refusal raises": Case(using(lc.ModelRefusalMiddleware), [REFUSAL]),
    "model retry recovers": Case(model_retry(), [down, "Done."]),
    "model retry gives up": Case(model_retry(), [down, down, "Never."]),
    "model retry raises": Case(model_retry(on_failure="error"), [down, down, "Never."]),
    "router chooses": Case(router(ROUTE), [], other=[PROBE, "Done."]),
    "router is down": Case(router(None), ["Never."]),
    "pii redacts": Case(
        pii("redact", apply_to_output=True, apply_to_tool_results=True),
        [call("probe", text=EMAIL), f"Write to {EMAIL}."],
        text=f"I am {EMAIL}.",
    ),
    "pii blocks input": Case(pii("block"), ["Never."], text=f"I am {EMAIL}."),
    "pii blocks a result": Case(pii("block", apply_to_tool_results=True), [call("contact"), "Never."]),
    "provider search defers": Case(PROVIDER_SEARCH, [PROBE, "Done."], model=ClaudeLike),
    "provider search has no provider": Case(PROVIDER_SEARCH, ["Never."]),
    "shell runs": Case(shell(), [call("shell", command="echo hi"), call("shell", command="false"), "Done."]),
    "shell can't start": Case(shell(startup_commands="false"), ["Never."]),
    "summary replaces": Case(summarizer, [PROBE, call("contact"), "Done."], other=["In short."]),
    "summary isn't due": Case(summarizer, [PROBE, "Done."]),
    "todos are written": Case(using(lc.TodoListMiddleware), [TODOS, "Done."]),
    "todos are written twice": Case(using(lc.TodoListMiddleware), [[TODOS, TODOS], "Done."]),
    "tool limit refuses": Case(using(lc.ToolCallLimitMiddleware, run_limit=1), [PROBE, PROBE, "Done."]),
    "tool limit ends": Case(
        using(lc.ToolCallLimitMiddleware, run_limit=1, exit_behavior="end"), [PROBE, PROBE, "Never."]
    ),
    "tool limit raises": Case(
        using(lc.ToolCallLimitMiddleware, run_limit=1, exit_behavior="error"), [PROBE, PROBE, "Never."]
    ),
    "emulator answers": Case(emulator, [PROBE, "Done."], other=["Made up."]),
    "emulator is down": Case(emulator, [PROBE, "Never."], other=[down]),
    "tool error words it": Case(using(lc.ToolErrorMiddleware, lambda *_: "It failed."), [FAIL, "Done."]),
    "tool error lets it through": Case(using(lc.ToolErrorMiddleware, lambda *_: None), [FAIL, "Never."]),
    "tool error names another tool": Case(
        using(lc.ToolErrorMiddleware, lambda *_: "It failed.", tools=["probe"]), [FAIL, "Never."]
    ),
    "tool retry recovers": Case(tool_retry(tools=["flaky"]), [call("flaky", fails=1), "Done."]),
    "tool retry gives up": Case(tool_retry(), [FAIL, "Done."]),
    "tool retry raises": Case(tool_retry(on_failure="error"), [FAIL, "Never."]),
    "tool retry names another tool": Case(tool_retry(tools=["probe"]), [FAIL, "Done."]),
    "tool search binds": Case(
        using(lc.ToolSearchMiddleware, searchable_tools=["probe"]), [SEARCH, PROBE, "Done."]
    ),
    "tool search dispatches": Case(
        using(lc.ToolSearchMiddleware, searchable_tools=["probe"], loading="dispatch"),
        [call("call_tool", name="none"), call("call_tool", name="probe", arguments={"text": "x"}), "Done."],
    ),
    "selector chooses": Case(selector, [PROBE, "Done."], other=[selects("probe"), selects("fail")]),
    "selector invents a tool": Case(selector, ["Never."], other=[selects("none")]),
}


def observe(name, create, folder, *, is_async=False, in_subagent=False):
    """Run a case on the agent that `create` builds, and return what it did as plain data."""
    case, ran = CASES[name], []
    (folder / "searched").mkdir(exist_ok=True)
    (folder / "searched/notes.txt").write_text("a needle\n")
    model, other, tools = case.model(case.script), ScriptedModel(case.other), _tools(ran)
    middleware = case.middleware(other, folder)
    models = {"model": model, "other": other}
    if in_subagent:
        models["parent"] = ScriptedModel([call("task", description=case.text, subagent_type="sub"), "Done."])
        spec = {"name": "sub", "description": "Works.", "system_prompt": "Work.", "model": model}
        subagents = [{**spec, "middleware": [middleware]}]
        agent = create(models["parent"], tools, subagents=subagents, checkpointer=InMemorySaver())
    else:
        agent = create(model, tools, middleware=[middleware], checkpointer=InMemorySaver())

    config, modes = {"configurable": {"thread_id": "1"}}, ["updates", "messages", "values", "custom"]
    chunks, error = stream(agent, {"messages": [HumanMessage(case.text)]}, config, modes, is_async=is_async)
    pauses = [each.value["action_requests"] for each in agent.get_state(config).interrupts]
    if case.decision:
        resume = Command(resume={"decisions": [case.decision]})
        more, error = stream(agent, resume, config, modes, is_async=is_async)
        chunks += more
    state = [data for mode, data in chunks if mode == "values"][-1]
    observed = {
        "raised": error and type(error).__name__,
        "pauses": pauses,
        "tools ran": ran,
        "messages": _brief(state["messages"]),
        "todos": state.get("todos"),
        "requests": {key: [_brief(each) for each in one.requests] for key, one in models.items()},
        "offered": [_name(each) for each in model.tools if _name(each) in _WATCHED],
        "tokens": _tokens(chunks),
        "updates": _updates(chunks),
        "events": [data for mode, data in chunks if mode == "custom" and data["type"] != "subagent"],
    }
    # What the emulator or the selector asks its model names the agent's tools, which differ.
    observed["requests"]["other"] = len(other.requests)
    return json.loads(json.dumps(observed))


_WATCHED = ("probe", "fail", "flaky", "contact", "shell", "tool_search", "call_tool", "tool_search_tool_bm25")


def _tools(ran):
    @tool
    def probe(text: str) -> str:
        """Probe a text."""
        ran.append(f"probe {text}")
        return f"Probed {text}"

    @tool
    def fail() -> str:
        """Fail."""
        ran.append("fail")
        raise OSError("The password is hunter2.")

    @tool
    def flaky(fails: int = 0) -> str:
        """Fail at first."""
        ran.append("flaky")
        if ran.count("flaky") <= fails:
            raise OSError("Not yet.")
        return "Worked."

    @tool
    def contact() -> str:
        """Give an address."""
        ran.append("contact")
        return EMAIL

    return [probe, fail, flaky, contact]


def _name(each):
    return each.get("name") if isinstance(each, dict) else each.name


def _brief(messages):
    """Each message without its ids, and without the system prompt, which each library words for itself."""
    return [
        [
            each.type,
            each.text,
            getattr(each, "status", None),
            [[made["name"], made["args"]] for made in getattr(each, "tool_calls", ())],
        ]
        for each in messages
        if each.type != "system"
    ]


def _tokens(chunks):
    """The streamed text, each piece with the node that it came from."""
    pieces = [data for mode, data in chunks if mode == "messages"]
    return [[metadata["langgraph_node"], message.text] for message, metadata in pieces if message.text]


def _updates(chunks):
    """Each node's messages. Raises TypeError if an update holds anything but data, messages and models."""

    def plain(value):
        if isinstance(value, BaseMessage) or hasattr(value, "model_dump"):
            return value.model_dump(mode="json")
        raise TypeError(f"An update holds {value!r}.")

    found = []
    for mode, data in chunks:
        if mode != "updates" or "__interrupt__" in data:
            continue
        for node, update in data.items():
            if not node.startswith("ShellToolMiddleware"):  # its updates hold the shell's session
                json.dumps(update, default=plain)
            if update and update.get("messages"):  # fails too if the update is a list, and not a dict
                found.append([node, _brief(update["messages"])])
    return found
