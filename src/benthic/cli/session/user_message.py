"""From what the user typed to the messages that start a turn, with the files that it names as `@path`."""

import asyncio
import base64
import re
import secrets
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from benthic._core import keys
from benthic._core.io import IO
from benthic._core.media import ATTACHMENT, text_block
from benthic._core.middleware import Middleware, ModelHandler, ModelResult, Request
from benthic.cli.session.attachments import MAX_BYTES, Attachment, Unattachable, from_path, pdf_as_text
from benthic.cli.session.custom_commands import Expansion
from benthic.cli.session.events import Attached, Frontend, NotAttached, Notice
from benthic.cli.session.project import Project
from benthic.cli.session.saved_keys import is_secret

# An @ after a space, a bracket or Chinese text, so not the one in an address. `@@` starts a diff's hunk.
_MENTION = re.compile(
    r"""(?<![^\s(\u3000-\u9fff\uff00-\uffef])@(?=[^\s@])(?="([^"\n]+)"|'([^'\n]+)'|(.{1,400}))"""
)
_WORD = re.compile(r"(?:\\ |[^\s，。；：？！、）])+")
_AFTER_NAME = re.compile(r"(?:(?::|#L)\d[\d:L-]*|'s)?[.,;:?!)]*\Z")  # a line number, and punctuation
_CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_WORDS_IN_NAME = 10
_MENTIONS_READ = 500
_MAX_ATTACHMENTS = 20
_COMMAND_SOURCE = "command"  # the `lc_source` of a custom command's prompt, and of a `!command`'s output


@dataclass
class UserMessage:
    """Gathers one message's attachments. `events` then tell the user what was attached, and what wasn't.

    Text comes only from the project and the `readable` folders. With `media_from_anywhere`, an image or
    a PDF can be in any folder.
    """

    project: Project
    model: BaseChatModel | None
    readable: Sequence[Path] = ()
    media_from_anywhere: bool = False
    attachments: list[Attachment] = field(default_factory=list)
    events: list[Notice] = field(default_factory=list)

    def compose(self, text: str, given: Sequence[Attachment] = (), template: str = "") -> list[HumanMessage]:
        """The user's words, then each file: apart, so that learning doesn't take a file for their words.

        Raises `Unattachable` if one that is `given` can't go. One that `text` names gets only a warning.
        A custom command's `template` names files too, but the user didn't write it: none from outside go.
        """
        for attachment in given:
            self._add(attachment)
        self._add_mentioned(text)
        self.media_from_anywhere = False
        self._add_mentioned(template)
        return [HumanMessage(text), *map(_as_message, self.attachments)]

    async def start_turn(
        self,
        text: str,
        frontend: Frontend,
        *,
        given: Sequence[Attachment],
        command: Expansion | None,
        shell_notes: list[str],
        small: bool,
    ) -> list[HumanMessage]:
        """The messages that start a turn. The frontend is told what they attach.

        Args:
            command: What `text` stands for, if it is a custom command.
            shell_notes: What the user's `!commands` have printed. The list is emptied once they are used.
            small: Whether the profile for small models applies.
        """
        template = command.mentions if command else ""
        typed, *attached = await asyncio.to_thread(self.compose, text, given, template)
        for event in self.events:
            await frontend.show(event)
        notes = shell_notes.copy()
        shell_notes.clear()
        if command and small:  # that profile goes by the words of the request itself
            typed = HumanMessage(f"{text}\n\n{command.prompt}")
        elif command:
            notes.append(command.prompt)
        marked = [HumanMessage(note, additional_kwargs={keys.SOURCE: _COMMAND_SOURCE}) for note in notes]
        return [typed, *marked, *attached]

    def _add_mentioned(self, text: str) -> None:
        found: dict[Path, None] = {}
        missing: dict[str, None] = {}
        for spellings in _mentions(text):
            path = next(filter(None, map(self._find, spellings)), None)
            if path is not None:
                found[path] = None
            elif "(" not in spellings[-1]:  # a decorator, in pasted code
                missing[f"@{spellings[-1]}"] = None
        for path in found:
            try:
                self._add_path(path)
            except Unattachable as error:
                self.events.append(NotAttached(str(error)))
        if missing:
            names = ", ".join(list(missing)[:5]) + (", …" if len(missing) > 5 else "")
            self.events.append(NotAttached(f"No such file, so not attached: {names}"))

    def _find(self, name: str) -> Path | None:
        """The real path of what is called `name`. As for the agent, `/src` is first of all the project's."""
        folder = self.project.folder
        with suppress(OSError, ValueError, RuntimeError):  # not every word can be a path
            for path in (folder / name.lstrip("/"), folder / Path(name).expanduser()):
                if path.exists():
                    return path.resolve()
            # A screenshot's name on macOS holds a narrow space, which nobody types.
            wanted = unicodedata.normalize("NFKC", path.name)
            for each in path.parent.iterdir() if path.suffix else ():
                if unicodedata.normalize("NFKC", each.name) == wanted:
                    return each.resolve()
        return None

    def _add_path(self, path: Path) -> None:
        name, folder = str(path), self.project.folder.resolve()
        if path.is_relative_to(folder):
            name = "/".join([self.project.root, *path.relative_to(folder).parts])
        name = name.encode(errors="backslashreplace").decode() or "/"
        if any(each.name == name for each in self.attachments):
            return
        if len(self.attachments) >= _MAX_ATTACHMENTS:
            raise Unattachable(name, f"a message takes at most {_MAX_ATTACHMENTS} files")
        if is_secret(path):
            raise Unattachable(name, "it holds your saved keys")
        attachment = from_path(name, path)
        if not any(path.is_relative_to(each) for each in (folder, *self.readable)):
            if not attachment.data:
                raise Unattachable(name, "it is outside the project")
            if not self.media_from_anywhere:
                raise Unattachable(name, "it is outside the project. Pass it with --image")
        self._add(attachment)

    def _add(self, attachment: Attachment) -> None:
        profile = getattr(self.model, "profile", None) or {}
        if attachment.kind == "image" and profile.get("image_inputs") is False:
            raise Unattachable(attachment.name, "this model takes no images")
        if attachment.kind == "pdf" and not profile.get("pdf_inputs"):  # few local servers take one
            attachment = pdf_as_text(attachment.name, attachment.data)
        if sum(len(each.data) for each in (*self.attachments, attachment)) > MAX_BYTES:
            limit = f"{MAX_BYTES // 10**6} MB"
            raise Unattachable(attachment.name, f"a message takes at most {limit} of images and PDFs")
        self.attachments.append(attachment)
        name, kind, detail = attachment.name, attachment.kind, attachment.detail
        self.events.append(Attached(f"Attached {name} ({detail}).", name=name, kind=kind, detail=detail))


class SteeringAttachments(Middleware):
    """Puts the files that a steering message names after it, since steering itself carries only text."""

    _updates_state = False

    def __init__(self) -> None:
        self._by_text: dict[str, list[HumanMessage]] = {}

    def hold(self, text: str, attached: Sequence[HumanMessage]) -> None:
        """Keep the files for the moment at which the agent takes the steering message `text`."""
        self._by_text[text] = [each.model_copy(update={"id": str(uuid.uuid4())}) for each in attached]

    def clear(self) -> None:
        self._by_text.clear()

    async def _around_model(self, io: IO, request: Request, handler: ModelHandler) -> ModelResult:
        due: dict[str, list[HumanMessage]] = {}
        for message in takewhile(lambda each: isinstance(each, HumanMessage), reversed(request.messages)):
            if keys.STEER in message.additional_kwargs:
                due[message.text] = self._by_text.get(message.text, [])
        attached = [each for files in reversed(due.values()) for each in files]
        if not attached:
            return await handler(request)
        response = await handler(request.override(messages=[*request.messages, *attached]))
        return replace(response, result=[*attached, *response.result])


def _mentions(text: str) -> Iterator[list[str]]:
    """For each `@` outside a code block, the names that it may stand before, from the longest to one word."""
    for found in islice(_MENTION.finditer(_CODE_BLOCK.sub("", text)), _MENTIONS_READ):
        quoted, rest = found[1] or found[2], found[3]
        if quoted:
            yield [quoted]
            continue
        names: list[str] = []
        for word in reversed(list(_WORD.finditer(rest))[:_WORDS_IN_NAME]):
            name = re.sub(r"\\([ ()'&])", r"\1", rest[: word.end()])  # as a terminal writes a dropped file
            bare = _AFTER_NAME.sub("", name)
            if bare.strip("."):
                names += dict.fromkeys([name, bare])
        if names and _WORD.match(rest):
            yield names


def _as_message(attachment: Attachment) -> HumanMessage:
    marks = {keys.SOURCE: ATTACHMENT}
    if not attachment.data:
        tag = "folder" if attachment.kind == "folder" else "file"
        attribute = f' path="{attachment.name}"'
        if attachment.name == "stdin":  # there is no such file to read or edit
            tag, attribute = "piped_input", ""
        return HumanMessage(f"<{tag}{attribute}>\n{attachment.text}\n</{tag}>", additional_kwargs=marks)
    block: dict[str, Any] = {
        "type": "image",
        "base64": base64.b64encode(attachment.data).decode(),
        "mime_type": attachment.mime_type,
    }
    if attachment.kind == "pdf":
        # OpenAI wants a file name. Bedrock wants a name with no dot, which no other document has.
        filename = f"{Path(attachment.name).stem}.pdf"
        block |= {"type": "file", "filename": filename, "name": f"document-{secrets.token_hex(4)}"}
    label = text_block(f"Attached: {attachment.name}")
    return HumanMessage([label, block], additional_kwargs={**marks, keys.READ_PATH: attachment.name})
