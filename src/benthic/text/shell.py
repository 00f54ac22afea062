"""Splits a bash command line into its simple commands, and says whether they are all that it runs."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Nodes that only join simple commands, or hold the words of one.
_PLAIN_GROUPS = {"program", "list", "pipeline", "redirected_statement", "command", "file_redirect"}
_WORDS = {
    *("command_name", "variable_assignment", "word", "number", "concatenation", "string", "raw_string"),
    *("simple_expansion", "expansion", "ansi_c_string", "brace_expression", "arithmetic_expansion"),
    *("command_substitution", "process_substitution", "==", "=~"),
}
_JOINS = {";", "&", "&&", "||", "|", "|&"}
_REDIRECTS = {"<", ">", ">>", ">|", "&>", "&>>", ">&"}

# One piece of a word whose value needs no running: bare, escaped, in single quotes, or in double quotes.
_PIECE = re.compile(
    r"""(?P<bare>[^ \t\n;&|<>()$`\\'"]+)|\\(?P<escaped>[^\n])|'(?P<single>[^']*)'"""
    r"""|"(?P<double>(?:[^"$`\\]|\\[^\n]|\$(?=["|)]))*+)\""""
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Word:
    """A word without its quotes.

    Attributes:
        pattern: The word as a glob, if the shell will match it against file names.
        expands: Whether it holds a `~`, braces or a `[...]`, which the shell may replace too.
    """

    text: str
    pattern: str | None = None
    expands: bool = False


@dataclass
class SimpleCommand:
    """A program with its arguments, after any assignments such as `CI=1`.

    Attributes:
        inputs: The files that it is given with `<`.
        outputs: The files that its output goes to, other than /dev/null.
        then: The operator after it.
        source: Its own text.
    """

    words: list[Word] = field(default_factory=list)
    inputs: list[Word] = field(default_factory=list)
    outputs: list[Word] = field(default_factory=list)
    then: str = field(default=";", compare=False)
    source: str = field(default="", compare=False)

    @property
    def argv(self) -> list[str]:
        return [word.text for word in self.words]


@dataclass
class CommandLine:
    """The simple commands of a line, in order. One that can't be parsed has none.

    Attributes:
        is_plain: Whether `commands` is exactly what a shell would run. If not, as with a variable, a
            substitution, a loop or a here-document, it is a good guess, and no ground for allowing anything.
    """

    commands: list[SimpleCommand] = field(default_factory=list)
    is_plain: bool = False


def parse(text: str) -> CommandLine:
    from tree_sitter import Parser

    source = text.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    if root.has_error:
        return CommandLine()
    line = _Reader(source).read(root)
    if _CONTROL.search(text) or not line.commands:
        line.is_plain = False
    return line


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Reader:
    """Groups the tree's tokens into commands.

    The grammar is lenient where bash isn't: it reads `ls\\n\\rm x` as one command, and skips some characters
    between words. So a line is plain only if each word, and each gap between two, is what it appears to be.
    """

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._line = CommandLine(is_plain=True)
        self._command = SimpleCommand()
        self._start = self._end = 0  # of the command, and of the last token
        self._last = ";"  # the last token's type
        self._redirect: str | None = None  # the operator that waits for its file
        self._takes_words = True

    def read(self, root: "Node") -> CommandLine:
        for token in self._tokens(root):
            gap = self._gap(token.start_byte)
            if "\n" in gap:
                self._finish(";")
            if self._command == SimpleCommand() and self._redirect is None:
                self._start = token.start_byte
            self._take(token, touches=not gap)
            self._end, self._last = token.end_byte, token.type
        self._gap(len(self._source))
        self._finish(";")
        return self._line

    def _tokens(self, root: "Node") -> Iterator["Node"]:
        waiting = list(reversed(root.children))
        while waiting:  # no recursion: a long list of commands is as deep as it is long
            node = waiting.pop()
            if node.type in _WORDS or node.type == "heredoc_body" or not node.children:
                yield node
            else:
                self._require(node.type in _PLAIN_GROUPS)
                waiting += reversed(node.children)

    def _take(self, token: "Node", *, touches: bool) -> None:
        kind = token.type
        if kind in _JOINS:
            self._require(bool(self._command.words))
            self._finish(kind)
        elif kind in _REDIRECTS:
            if touches and self._last in _WORDS and self._command.words:
                self._require(not re.match(r"\d+$|\{", self._command.words[-1].text))  # it names a stream
            self._redirect = kind
        elif kind == "file_descriptor":
            self._require(self._text(token).isdecimal() and not (touches and self._last in _WORDS))
        elif kind == "comment":
            self._require(not touches or self._last in _JOINS)
        elif kind in _WORDS:
            self._require(not (touches and self._last in _WORDS))
            self._add(self._word(self._text(token)))
        else:
            self._require(False)
            if kind in ("export", "[", "[["):
                self._add(Word(kind))
            elif not token.is_named and kind not in ("<<", "<<-", "<<<"):  # a keyword or a bracket
                self._finish(";")

    def _add(self, word: Word) -> None:
        redirect, self._redirect = self._redirect, None
        if redirect is None:
            self._require(self._takes_words)
            self._command.words.append(word)
        elif redirect == "<":
            self._command.inputs.append(word)
        elif word.text != "/dev/null" and not (redirect == ">&" and word.text in ("1", "2")):
            self._command.outputs.append(word)
        if redirect in ("&>", "&>>"):  # to a POSIX shell, what follows is another command
            self._takes_words = False

    def _finish(self, then: str) -> None:
        command = self._command
        self._require(self._redirect is None and (bool(command.words) or command == SimpleCommand()))
        if command.words:
            command.then, command.source = then, self._source[self._start : self._end].decode().strip()
            self._line.commands.append(command)
        elif then != ";" and self._line.commands:  # after a bracket, as in `(make) | tail`
            self._line.commands[-1].then = then
        self._command, self._redirect, self._takes_words = SimpleCommand(), None, True

    def _word(self, written: str) -> Word:
        text = pattern = bare = ""
        at = 0
        while at < len(written):
            piece = _PIECE.match(written, at)
            if piece is None:
                self._require(False)
                return Word(written.strip("\"'"))
            value, at = piece[str(piece.lastgroup)], piece.end()
            if piece.lastgroup == "double":
                value = re.sub(r'\\([$`"\\])', r"\1", value)
            text += value
            if piece.lastgroup == "bare":
                pattern, bare = pattern + value, bare + value
            else:
                pattern, bare = pattern + glob.escape(value), bare + "_"
        self._require(bool(written) and not written.startswith("#"))
        in_braces = bare.partition("{")[2].rpartition("}")[0]
        expands = "," in in_braces or ".." in in_braces or re.search(r"^~|[=:]~|\[", bare) is not None
        return Word(text, pattern if "*" in bare or "?" in bare else None, expands)

    def _gap(self, until: int) -> str:
        """What lies between the last token and `until`, with continued lines joined."""
        gap = self._source[self._end : until].decode(errors="replace")
        self._require(not gap.startswith("\\"))  # it would join the last token to what follows
        gap = gap.replace("\\\n", "")
        self._require(not gap.strip(" \t\n"))
        return gap

    def _text(self, token: "Node") -> str:
        return self._source[token.start_byte : token.end_byte].decode(errors="replace")

    def _require(self, condition: bool) -> None:
        if not condition:
            self._line.is_plain = False
