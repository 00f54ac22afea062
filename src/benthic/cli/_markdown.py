"""Markdown for the terminal, in which nothing of the text is lost or obeyed."""

from collections.abc import Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax

from benthic.cli._common import safe

# Rich's own parser takes `<div>` and `Vec<T>` for HTML, and drops them.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    """Code with no frame or background, so that it copies cleanly."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        text = Syntax(code, self.lexer_name, theme="ansi_dark", background_color="default").highlight(code)
        text.rstrip()
        text.justify, text.no_wrap, text.overflow = "default", False, "fold"
        yield text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class Markdown(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _Heading,
        "table_open": _Table,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False, justify="default")
        self.parsed = _PARSER.parse(text)
        _keep_as_text(self.parsed)


def _keep_as_text(tokens: Iterable[Token]) -> None:
    """Done after parsing, which can turn `&#x202e;` or a link's `%1b` into the character itself."""
    for token in tokens:
        token.content = safe(token.content)
        if token.type == "softbreak":  # a model that starts a new line means it
            token.type = "hardbreak"
        elif token.markup == "__":  # far more often `__init__.py` than bold
            token.type, token.tag, token.content = "text", "", token.markup
        _keep_as_text(token.children or ())


def split_settled(text: str) -> tuple[str, str]:
    """The blocks that more text can't change, and the rest."""
    lines = text.split("\n")
    blocks = _PARSER.parse("\n".join(lines[:-1]).replace("\r", " "))
    starts = [token.map[0] for token in blocks if token.level == 0 and token.map]
    cut = starts[-1] if starts else 0
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def last_lines(text: str, count: int) -> str:
    """The end of a text, still in its code block if it was in one."""
    lines = text.split("\n")
    fences = [line for line in lines[:-count] if line.startswith("```")]
    return "\n".join([*fences[-1:] * (len(fences) % 2), *lines[-count:]])
