"""Prompts that are sent by typing `/name`: the files in folders of commands, skills, and `/init`."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benthic._files.sources import markdown_files
from benthic.cli.common import Failure, home, read_text, short_path, warn
from benthic.cli.session import git, user_shell
from benthic.cli.session.approvals.guarded import USER_FILES
from benthic.cli.session.approvals.policy import Policy
from benthic.cli.session.customizations import Customizations
from benthic.cli.session.events import Frontend, Notice
from benthic.cli.session.saved_keys import is_secret
from benthic.cli.slash_names import BUILT_IN_NAMES
from benthic.text.front_matter import as_text, field_name, is_false, split_front_matter
from benthic.text.placeholders import Placeholders
from benthic.text.tool_rules import allows_command, parse_rules

INIT_PROMPT = """Write this project's AGENTS.md: what a coding agent must know before it works here. It will \
be in the prompt of every later conversation, so each line must earn its place.

First look. Read the README, the build and package files, the CI configuration, the linters' settings, a few \
typical source and test files, and the latest commits. Read the guidance that is there already, too: \
AGENTS.md, CLAUDE.md, CONTRIBUTING.md, .cursorrules, .cursor/rules/ and .github/copilot-instructions.md.

Then write, in under 100 lines:
- what the project is, in a sentence or two;
- the exact commands that install, build, lint and test it, and the one that runs a single test;
- how it is laid out, as far as that takes reading several files to learn;
- the conventions that differ from the language's usual ones, and the traps, such as generated files.

State only what you saw in the project. Leave out general advice, lists of files, secrets, and what a \
CLAUDE.md here already says. If there is an AGENTS.md, edit it: keep its authors' rules and wording, \
correct what is out of date, and add what is missing. Change no other file. End by saying what you changed, \
and which commands you didn't try."""

_MAX_BYTES = 1_000_000
_TYPED = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.DOTALL)
# A block that opens with ```!, or !`command` at the start of a word.
_INLINE = re.compile(r"^ *```! *\n((?s:.*?))\n *``` *$|(?<![^\s(：])!`([^`\n]+)`", re.MULTILINE)
# The model is never offered a command, so `disable-model-invocation` always holds. The last few are labels.
_USED_FIELDS = {
    *("description", "argumenthint", "arguments", "allowedtools", "disablemodelinvocation", "userinvocable"),
    *("name", "author", "category", "compatibility", "license", "metadata", "tags", "version"),
}


@dataclass(frozen=True)
class CustomCommand:
    """A prompt that has a name.

    Attributes:
        fields: Its file's front matter.
        path: Its file. A built-in command has none.
        skill_path: The agent's name for that file, if it is a skill's.
    """

    name: str
    template: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    path: Path | None = None
    skill_path: str | None = None

    @property
    def description(self) -> str:
        first_line = self.template.strip().partition("\n")[0].lstrip("# ")
        return " ".join(as_text(self.value_of("description") or first_line).split())

    @property
    def argument_hint(self) -> str:
        hint = self.value_of("argumenthint")
        text = as_text(hint)
        if isinstance(hint, list):  # YAML takes `[file]` for a list
            text = f"[{text}]"
        return " ".join(text.split())

    @property
    def is_users(self) -> bool:
        """Whether it is from the user's own folder, and not the project's."""
        return self.path is None or self.path.is_relative_to(home())

    def value_of(self, name: str) -> Any:
        return next((value for key, value in self.fields.items() if field_name(key) == name), "")


@dataclass(frozen=True)
class Expansion:
    """What a typed command stands for.

    Attributes:
        prompt: The text for the model.
        mentions: The part of it whose `@path`s are attached: all but the output of inline commands.
    """

    prompt: str
    mentions: str


_INIT = CustomCommand(
    "init", INIT_PROMPT, {"description": "Draft an AGENTS.md, or improve it", "argument-hint": "[WISHES]"}
)


def load_commands(customizations: Customizations) -> dict[str, CustomCommand]:
    """The commands by name, as their files are now. A file that can't be used is left out with a warning."""
    commands: dict[str, CustomCommand] = {}
    for skill in customizations.skills():
        command = _read(customizations.file_of(skill), skill["name"])
        if command and not is_false(command.value_of("userinvocable")):
            commands[command.name] = replace(command, skill_path=skill["path"])
    for folder in customizations.command_folders():
        for path in markdown_files(folder):
            if path.stem.upper() == "README":
                continue
            # A cloned project's link could send any file of the user's to the model.
            is_inside = path.is_relative_to(home()) or path.resolve().is_relative_to(customizations.top)
            if not (is_inside or customizations.trusted):
                warn(f"{path} is a link out of the project, and is left out until you run `benthic trust`.")
                continue
            command = _read(path, ":".join(path.relative_to(folder).with_suffix("").parts))
            if command is None:
                continue
            if command.name in commands and commands[command.name].skill_path:
                warn(f"/{command.name} runs {short_path(path)}, and not the skill of that name.")
            commands[command.name] = command
    for name in sorted(commands.keys() & {*BUILT_IN_NAMES, _INIT.name}):
        command = commands.pop(name)
        other = f"user:{name}" if command.is_users else f"project:{name}"
        commands[other] = replace(command, name=other)
        warn(f"/{name} is built in, so {short_path(command.path or '')} is /{other}.")
    return {_INIT.name: _INIT, **dict(sorted(commands.items()))}


def find_command(commands: Mapping[str, CustomCommand], name: str) -> CustomCommand | None:
    """The command of this name. `commit` finds `git:commit` too, unless another folder has a `commit`."""
    name = name.lower()
    if name in commands or name in BUILT_IN_NAMES:
        return commands.get(name)
    alike = [each for each in commands if each.endswith(f":{name}")]
    if len(alike) > 1:
        raise Failure(f"/{name} could be {' or '.join(f'/{each}' for each in alike)}.", 2)
    return commands[alike[0]] if alike else None


def _read(path: Path, name: str) -> CustomCommand | None:
    try:
        if not path.is_file():
            raise ValueError("it isn't a file")
        if is_secret(path.resolve()):
            raise ValueError("it is a link to your saved keys")
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_BYTES:,} bytes")
        fields, body = split_front_matter(read_text(path) or "")
        command = CustomCommand(re.sub(r"[^\w:.-]+", "-", name.lower()), body.strip(), fields, path)
        if not command.description:
            raise ValueError("it is empty")
    except (Failure, OSError, ValueError) as error:
        warn(f"{path} can't be a command: {str(error).rstrip('.')}.")
        return None
    return replace(command, template=command.template or command.description)


async def expand(
    text: str, customizations: Customizations, policy: Policy, thread_id: str, frontend: Frontend
) -> Expansion | None:
    """What the message stands for, with its inline commands run. None if it doesn't start with a command."""
    typed = _TYPED.fullmatch(text.strip())
    if typed is None:
        return None
    name, arguments = typed[1], typed[2] or ""
    project = customizations.project
    command = find_command(await asyncio.to_thread(load_commands, customizations), name)
    if command is None:
        if not any((folder / name).exists() for folder in (project.folder, Path("/"))):
            warn(f"There is no custom command or skill /{name}, so the message is sent as it is.")
        return None
    _warn_of_unused_fields(command)
    placeholders = _placeholders(_owner(command, project.folder), thread_id, command, arguments)
    # The template is split first, so that no argument or output is ever taken for a part of it.
    prose, lines = _split_template(command.template)
    prose = [placeholders.fill(part) for part in prose]
    lines = [placeholders.fill_command(line) for line in lines]
    is_trusted = command.is_users or customizations.trusted
    approved = [await _approved(command, line, is_trusted, policy, frontend) for line in lines]
    body = prose[0]
    for line, after in zip(approved, prose[1:], strict=True):
        output, status = await user_shell.output_of(project, line)
        await frontend.show(Notice(f"Ran `{line}`" + (f", which exited with {status}." if status else ".")))
        body += output + after
    introduction = f"The user ran /{command.name}, which stands for this request:"
    if command.skill_path:
        path = command.skill_path
        if not path.startswith(USER_FILES):
            path = project.paths.shown(path)
        introduction = (
            f"The user asks you to follow this skill, from {path}. Its other files are beside that."
        )
    return Expansion(f"{introduction}\n\n{body}", "\n".join(prose))


def _split_template(template: str) -> tuple[list[str], list[str]]:
    """The prose around the inline commands, and those commands."""
    parts = _INLINE.split(template)  # prose, then the pattern's two groups, then prose again
    blocks, spans = parts[1::3], parts[2::3]
    return parts[::3], [block or span or "" for block, span in zip(blocks, spans, strict=True)]


def _owner(command: CustomCommand, project: Path) -> Path:
    """The folder that a command was written for: the project, or the one above it that holds the file."""
    if command.path is None or command.is_users or command.path.is_relative_to(project.resolve()):
        return project
    return [each for each in git.folders_from_top(project) if command.path.is_relative_to(each)][-1]


def _placeholders(folder: Path, thread_id: str, command: CustomCommand, arguments: str) -> Placeholders:
    constants = {"CLAUDE_PROJECT_DIR": str(folder), "CLAUDE_SESSION_ID": thread_id}
    if command.path is not None:
        constants["CLAUDE_SKILL_DIR"] = str(command.path.parent)
    declared = command.value_of("arguments")
    if isinstance(declared, list):
        declared = [each.get("name", "") if isinstance(each, dict) else each for each in declared]
    names = re.findall(r"[\w-]+", as_text(declared))
    return Placeholders(command.template, arguments, names, constants)


def _warn_of_unused_fields(command: CustomCommand) -> None:
    unused = [key for key in command.fields if field_name(key) not in _USED_FIELDS]
    if unused:
        warn(f"/{command.name}: these fields have no effect: {', '.join(unused)}.")
    if command.value_of("allowedtools"):
        warn(f"/{command.name}: allowed-tools covers only inline commands. The model's calls go by the mode.")


async def _approved(
    command: CustomCommand, line: str, is_trusted: bool, policy: Policy, frontend: Frontend
) -> str:
    """The inline command as it may run, after any question. Raises Failure if it may not."""
    args = {"command": line}
    if policy.refusal("execute", args) is not None:
        raise Failure(f"/{command.name} would run `{line}`, which {policy.mode} mode doesn't allow.")
    if is_trusted and (policy.allows_unsandboxed(line) or _file_allows(command, line)):
        return line
    where = ", which runs outside auto mode's sandbox" if policy.mode == "auto" else ""
    await frontend.show(Notice(f"/{command.name} needs the output of a command{where}."))
    decision = await frontend.ask({"name": "execute", "args": args})
    if decision is None:
        way = "Allow it with --allow-commands or --yes."
        if not is_trusted:
            way = "This project's inline commands always ask, until you run `benthic trust` here."
        raise Failure(f"/{command.name} would run `{line}`, and there is no terminal to ask on. {way}")
    if decision["type"] == "edit":
        return str(decision["edited_action"]["args"]["command"])
    if decision["type"] != "approve":
        raise Failure(f"/{command.name} was not sent, since `{line}` was refused.")
    return line


def _file_allows(command: CustomCommand, line: str) -> bool:
    # Unlike the other folders, the agent may edit this one unasked, and could so allow itself anything.
    if "/.agents/" in (command.skill_path or ""):
        return False
    try:
        return allows_command(parse_rules(as_text(command.value_of("allowedtools"))), line)
    except ValueError as error:
        warn(f"/{command.name}: allowed-tools has no effect: {error}.")
        return False
