"""How tool calls, plans, diffs, usage and stored conversations read on the terminal and in exports."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benthic._core import keys
from benthic._core.traits import paths_in
from benthic.cli.chat.terminal import Markdown
from benthic.cli.common import count, safe
from benthic.cli.session.approvals.hosts import FETCH_URL, Host
from benthic.cli.session.approvals.policy import OUTSIDE_SANDBOX
from benthic.cli.session.events import Call, is_typed
from benthic.middleware._apply_patch import PATCH_TRAITS
from benthic.text import encodings, lines

PLANNING = ("write_todos", "read_todos")

_SUBJECTS = ("command", "pattern", "file_path", "path", "query", "url", "job_id", "description")
_FRAME = re.compile(r"Exit code: |<no output>")
_REJECTED = re.compile(
    r"User rejected the tool call for \S+ so it was not executed\. (?:Their reason: (.*))?"
)
_FILE_NAMES = re.compile(r"(?<![^\n])--- .*\n\+\+\+ .*(?=\n@@ )")
_TODO = {"completed": ("✔", "dim"), "in_progress": ("▸", "bold cyan"), "pending": ("○", "")}
_DIFF = {"+": "green", "-": "red", "@": "cyan"}


def one_line(text: object) -> str:
    return safe(re.sub(r"\s+", " ", str(text)[:1000]).strip())


def subject(name: str, args: Mapping[str, Any]) -> str:
    """What a call works on."""
    if name == "task":
        return one_line(f"{args.get('subagent_type', '')}: {args.get('description', '')}")
    if name in ("grep", "glob") and args.get("path") not in (None, "/"):
        return one_line(f"{args.get('pattern')} in {args['path']}")
    if name == "propose_plan":
        return one_line(str(args.get("plan", "")).strip().partition("\n")[0].lstrip("# "))
    if name == "apply_patch":
        return one_line(", ".join(paths_in(PATCH_TRAITS, args)))
    for key in _SUBJECTS:
        if key in args:
            return one_line(args[key])
    return one_line(
        " ".join(f"{k}={json.dumps(v, ensure_ascii=False, default=str)}" for k, v in args.items())
    )


def from_project(text: str, folder: Path) -> str:
    """The text with its paths in the project made relative, so that a narrow screen has room for them."""
    return re.sub(rf"(?<!\S){re.escape(str(folder))}/(?=\S)", "", text)


def diff_from_project(text: str, folder: Path) -> str:
    """A unified diff with the names of its files made relative. Its other lines stay exact."""
    return _FILE_NAMES.sub(lambda names: from_project(names[0], folder), text)


def caution(name: str, args: Mapping[str, Any]) -> str | None:
    """What a person must know before they approve a call, beyond what it plainly does."""
    if name == "execute" and args.get(OUTSIDE_SANDBOX):
        return f"Outside the sandbox, with your rights and network. Reason: {one_line(args[OUTSIDE_SANDBOX])}"
    if name == "execute" and args.get("background"):
        return "In the background, until it ends or you leave."
    host = Host.of(args.get("url")) if name == FETCH_URL else None
    if host is not None and host.is_plainly_private:
        return safe(f"{host} is on this machine or a private network.")
    return None


def failed(call: Call) -> bool:
    return call.result is not None and (call.result.status == "error" or bool(_exit_code(call)))


def result(call: Call) -> str:
    """How a finished call went."""
    text = str(call.result.text).strip() if call.result else ""
    code = _exit_code(call)
    if code is not None:
        return ": ".join(filter(None, [_ending(code), _last_output(text)]))
    if failed(call):
        rejected = _REJECTED.match(text)
        if rejected:
            return one_line(": ".join(filter(None, ["refused", rejected[1]])))
        return one_line(text.removeprefix("Error: ").partition("\n")[0])
    if call.result and call.result.response_metadata.get(keys.SYNTAX_ERROR):
        return one_line(f"syntax error: {call.result.response_metadata[keys.SYNTAX_ERROR]}")
    if call.name.endswith("_job") or (call.name == "execute" and call.args.get("background")):
        state = re.findall(r"^\[(job-\w+ .*)\]$", text, re.MULTILINE)
        return one_line(state[-1]) if state else ""
    if call.name == "edit_file":
        old, new = (str(call.args.get(key, "")).splitlines() for key in ("old_string", "new_string"))
        same = len(set(old) & set(new))
        return f"+{len(new) - same} -{len(old) - same}"
    if call.name == "apply_patch":
        signs = [line[:1] for line in str(call.args.get("input", "")).split("\n")]
        return f"+{signs.count('+')} -{signs.count('-')}"
    if call.name == "write_file":
        return count(len(str(call.args.get("content", "")).splitlines()), "line")
    if call.name == "read_file":
        window = re.search(r"^@@ (lines \d+-\d+(?: of \d+)?)", text, re.MULTILINE)
        return window[1] if window else ""
    if call.name in ("ls", "glob", "grep"):
        paths = set(re.findall(r"""(?:^|[\['" ]['"])(/[^\n:'"]+)""", text, re.MULTILINE))
        return count(len(paths), "path" if call.name == "ls" else "file")
    return ""


def _ending(exit_code: int) -> str:
    if exit_code < 0:  # a signal, as after Esc
        return "killed"
    return f"exit {exit_code}" if exit_code else ""


def _last_output(text: str) -> str:
    """The last line that a command printed, which is where most sum up."""
    output = text.rpartition("[Command ")[0]  # what follows is the harness's own
    printed = (line.removeprefix("[stderr]").strip() for line in reversed(output[-2000:].splitlines()))
    return one_line(next((line for line in printed if line and not _FRAME.match(line)), ""))


def _exit_code(call: Call) -> int | None:
    artifact = call.result.artifact if call.result and call.name == "execute" else None
    return artifact.get("exit_code") if isinstance(artifact, dict) else None


def tokens(number: float) -> str:
    if number >= 999_950:
        return f"{round(number / 1e6, 1):g}M"
    return f"{round(number / 1e3, 1):g}k" if number >= 1000 else str(number)


def spent(total: int, calls: int) -> str:
    return "tokens unknown" if calls and not total else f"{tokens(total)} tokens"


def cost(usd: float | None) -> str:
    if usd is None:
        return "cost unknown"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:.2f}"


def todo_lines(items: Iterable[Mapping[str, str]]) -> list[Text]:
    shown = []
    for item in items:
        mark, style = _TODO.get(item.get("status", ""), _TODO["pending"])
        shown.append(Text(f"  {mark} {one_line(item.get('content'))}", style))
    return shown


def diff(text: str) -> Text:
    """A unified diff in colour, whole: long lines fold."""
    shown = Text(overflow="fold")
    for n, line in enumerate(safe(text).removesuffix("\n").split("\n")):
        style = _DIFF.get(line[:1], "")
        if n < 2 and line.startswith(("--- ", "+++ ")):
            style = "bold"
        shown.append(f"\n{line}" if n else line, style)
    for names in _FILE_NAMES.finditer(shown.plain):  # a patch's diff has several files
        shown.stylize("bold default", *names.span())
    return shown


def usage(used: Mapping[str, Any]) -> str:
    calls, total = used.get("model_calls", 0), used.get("total_tokens", 0)
    return f"{count(calls, 'model call')} · {spent(total, calls)} · {cost(used.get('cost_usd'))}"


def unified(path: str, before: bytes | None, after: bytes | None) -> str:
    """The change to a file as a unified diff."""
    old, new = (_lines(content or b"") for content in (before, after))
    names = ["/dev/null" if content is None else path for content in (before, after)]
    body = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    return "\n".join([f"--- {names[0]}", f"+++ {names[1]}", *(body or ["(no change to show as text)"])])


def _lines(content: bytes) -> list[str]:
    if encodings.is_binary(content):
        return [f"(binary, {count(len(content), 'byte')})"]
    return lines.split(lines.unify(encodings.decode(content).text))


def table(rows: Sequence[Sequence[str]], figures: Sequence[str] = (), *, cut: bool = True) -> Table:
    """Columns with no frame.

    With the headings `figures`, all but the first are right-aligned numbers. Without, the last column takes
    the rest of the width, and wraps unless `cut`.
    """
    grid = Table(box=None, show_header=bool(figures), header_style="dim", pad_edge=False, expand=not figures)
    if figures:
        grid.add_column(figures[0], no_wrap=True)
        for heading in figures[1:]:
            grid.add_column(heading, justify="right", no_wrap=True)
    else:
        for _ in range(max(map(len, rows)) - 1):
            grid.add_column(no_wrap=True)
        grid.add_column(no_wrap=cut, ratio=1)
    grid.columns[0].style = "bold"
    for row in rows:
        grid.add_row(*(Text(safe(cell.replace("\n", " "))) for cell in row))
    return grid


def fenced(text: str, language: str = "") -> str:
    """The text as a Markdown code block, whose fence is longer than any run of backticks in it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def show_conversation(console: Console, messages: Sequence[AnyMessage]) -> None:
    turn = 0
    for message in messages:
        if is_typed(message):
            turn += 1
            if turn > 1:
                console.print()
            console.print(safe(f"[{turn}] > {message.text}\n"), style="bold")
        elif isinstance(message, AIMessage):
            if message.text.strip():
                console.print(Markdown(message.text))
            for call in message.tool_calls:
                show_past_call(console, call)


def show_past_call(console: Console, call: ToolCall) -> None:
    line = safe(f"● {call['name']} {subject(call['name'], call['args'])}")
    console.print(Text(line, "dim"), no_wrap=True, overflow="ellipsis")


def to_markdown(title: str, messages: Sequence[AnyMessage]) -> str:
    parts = [f"# {title}"]
    for message in messages:
        if isinstance(message, ToolMessage):
            parts += [f"Result of `{message.name}`:", fenced(message.text)]
        elif isinstance(message, AIMessage):
            parts += ["## Assistant", message.text]
            for call in message.tool_calls:
                arguments = json.dumps(call["args"], ensure_ascii=False, indent=2)
                parts += [f"Call of `{call['name']}`:", fenced(arguments, "json")]
        else:
            parts += ["## User", message.text]
    return "\n\n".join(filter(None, parts))
