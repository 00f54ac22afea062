"""Lists of tools as Claude Code's files write them: `Read, mcp__wiki__*, Bash(git diff:*)`."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from benthic.text import shell

# Claude Code's names, and ours for the same tools.
_ALIASES = {
    "Agent": ("task",),
    "AskUserQuestion": ("ask_user",),
    "Bash": ("execute", "list_jobs", "read_job", "write_job", "stop_job"),
    "BashOutput": ("read_job",),
    "Edit": ("edit_file",),
    "Glob": ("glob",),
    "Grep": ("grep",),
    "KillShell": ("stop_job",),
    "LS": ("ls",),
    "MultiEdit": ("edit_file",),
    "Read": ("read_file",),
    "Task": ("task",),
    "TodoWrite": ("write_todos",),
    "WebFetch": ("fetch_url",),
    "Write": ("write_file",),
}
_ALIASES_IN_ANY_CASE = {name.lower(): ours for name, ours in _ALIASES.items()}
# Forbidding one of these needs no warning where the agent has no such tool.
CLAUDE_TOOLS = frozenset({*_ALIASES, "NotebookEdit", "NotebookRead", "WebSearch", "Skill", "ExitPlanMode"})

# What is in brackets may hold spaces, commas and one more level of brackets.
_RULE = re.compile(r"""([^\s,，、;()（\[\]"']+)(?: ?\(((?:[^()]|\([^()]*\))*)(\)|\Z))?""")


@dataclass(frozen=True)
class ToolRule:
    """One entry of a list.

    Attributes:
        name: The tool's name as written. A `*` in it stands for any text.
        limit: What follows in brackets, or None if the rule is about every use of the tool.
    """

    name: str
    limit: str | None = None

    def __str__(self) -> str:
        return self.name if self.limit is None else f"{self.name}({self.limit})"

    @property
    def is_for_commands(self) -> bool:
        return self.limit is not None and self.name.lower() in ("bash", "execute")

    def allows(self, tool: str) -> bool:
        """Whether the rule names this tool."""
        if self.is_for_commands:
            return tool == "execute"
        patterns = [self.name, *_ALIASES.get(self.name, ())]
        if self.name.startswith("mcp__"):
            # `mcp__wiki` is the whole server. The command's own name for its tool is `wiki__search`.
            inside = self.name.removeprefix("mcp__")
            if "__" not in inside:
                inside += "__*"
            patterns += [inside, f"mcp__{inside}"]
        return any(fnmatchcase(tool, pattern) for pattern in patterns)

    def forbids(self, tool: str) -> bool:
        """Like `allows`, but in doubt it says yes. Who may not write a file may not delete one."""
        names = _ALIASES_IN_ANY_CASE.get(self.name.lower(), ())
        if "write_file" in names:
            names += ("delete",)
        return self.allows(tool) or tool in names or tool.lower() == self.name.lower()


def parse_rules(text: str) -> list[ToolRule]:
    """Raises ValueError if a bracket is never closed."""
    if text.strip().lower() in ("all", "all tools", "inherit"):
        return [ToolRule("*")]
    rules = []
    for found in _RULE.finditer(text):
        name, limit, closing = found.groups()
        if closing == "" or (limit is None and text[found.end() :].lstrip().startswith(("(", "（"))):
            raise ValueError(f"the bracket after {name!r} isn't closed")
        if limit is None or limit.strip() in ("*", ":*", "*:*", "**"):
            rules.append(ToolRule(name))
        else:
            rules.append(ToolRule(name, limit.strip()))
    return rules


def allows_command(rules: Iterable[ToolRule], line: str) -> bool:
    """Whether the rules allow the whole shell, or each part of a line that writes to no file with `>`."""
    rules = [rule for rule in rules if rule.allows("execute")]
    if any(rule.limit is None for rule in rules):
        return True
    patterns = [pattern for rule in rules if rule.is_for_commands for pattern in _patterns(rule)]
    parsed = shell.parse(line)
    return parsed.is_plain and all(
        not command.outputs and any(_fits(command.argv, pattern) for pattern in patterns)
        for command in parsed.commands
    )


def forbids_command(rules: Iterable[ToolRule], line: str) -> bool:
    """Whether a rule's words come in order in a part of the line, as `git push` does in `env git -C x push`.

    A line that can't be fully understood is forbidden too.
    """
    patterns = [pattern for rule in rules if rule.is_for_commands for pattern in _patterns(rule)]
    if not patterns:
        return False
    parsed = shell.parse(line)
    if not parsed.is_plain:
        return True
    for command in parsed.commands:
        # The words of a quoted line, as after `sh -c`, count too.
        words = re.findall(r"[^\s;&|()'\"]+", " ".join(command.argv))
        if any(_come_in_order(pattern, words) for pattern in patterns):
            return True
    return False


def _patterns(rule: ToolRule) -> list[list[str]]:
    """The words of each command in a rule. `git diff:*` is an older spelling of `git diff *`."""
    commands = re.split(r"(?<=\*)\s*,\s*", rule.limit or "")
    return [re.sub(r":\*\Z", " *", command).split() for command in commands]


def _fits(words: list[str], pattern: list[str]) -> bool:
    if pattern[-1:] == ["*"] and _fits(words, pattern[:-1]):
        return True
    # Joined by a character that no word holds, so that a quoted "git diff" isn't taken for two words.
    return fnmatchcase("\0".join(words), re.sub(r"[\[?]", r"[\g<0>]", "\0".join(pattern)))


def _come_in_order(pattern: list[str], words: list[str]) -> bool:
    remaining = iter(words)
    return all(
        any(fnmatchcase(word, wanted) or fnmatchcase(posixpath.basename(word), wanted) for word in remaining)
        for wanted in pattern
        if wanted != "*"
    )
