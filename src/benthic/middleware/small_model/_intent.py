"""What a request asks for, as far as its English wording shows.

A small model can't be relied on to hold back or to follow through, so the wording decides which actions
it is offered. Wording that isn't recognized, such as another language's, rules nothing out.
"""

import posixpath
import re
from dataclasses import dataclass

_ADD = "add|append|insert|prepend|include|extend"
_DELETE = "delete|remove|erase|get rid of|throw away|trash|wipe"
_REMOVE = f"{_DELETE}|drop|clean|clear|strip|purge|empty"
_REWRITE = "rewrite|overwrite|replace|reset|regenerate|convert|translate|shorten|simplify"
_CHANGE = (
    f"{_ADD}|{_REMOVE}|{_REWRITE}|change|set|fix|correct|repair|update|edit|modify|make|create|write|rename|"
    "move|copy|save|store|put|bump|increase|decrease|raise|lower|double|turn|enable|disable|switch|implement|"
    "refactor|comment|uncomment|sort|swap|upgrade|generate|pin"
)
_RUN = "run|rerun|execute"
_ASK = (
    "what|what's|which|who|where|when|why|how|is|are|does|did|tell|show|list|explain|describe|summari[sz]e|"
    "count|report|answer|reply|say"
)
# Where an order or a question begins.
_CLAUSE = (
    r"(?:^|[.!?:;,]\s+|\n\s*(?:[-*]\s+)?|\b(?:and|then|please|now|also|just|let's"
    r"|(?:can|could|would|will) you|(?:want|need|like)(?: you)? to)\s+)"
)
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`)(?!\w)""")
_IDENTIFIER = re.compile(r"(?<![\w./-])(?:\w+_\w+|[a-z]+[A-Z]\w*|[A-Z]{3,}|\w+(?=\(\)))(?![\w/-]|\.\w)")
_AFTER_KIND = re.compile(r"\b(?:function|method|class|variable|constant|setting|option|word|rename) (\w{3,})")
_TEST_FILE = re.compile(r"(^|/)(tests?/|__tests__/|tests?(_[^/]*)?\.\w+$)|[._](test|spec)\.\w+$")
_FILLER = re.compile(
    rf"{_CHANGE}|{_RUN}|{_ASK}|the|and|that|this|with|from|for|into|file|its|all|not|you|please|then|"
    "function|method|class|variable|constant|setting|option|word|value|line"
)


@dataclass(frozen=True)
class Intent:
    """Answers about one request's `text`."""

    text: str

    def _orders(self, verbs: str) -> bool:
        return re.search(rf"{_CLAUSE}(?:{verbs})\b(?![./_-]\w)", self.text.strip(), re.IGNORECASE) is not None

    def _says(self, pattern: str) -> bool:
        return re.search(rf"(?<![\w./-])(?:{pattern})\b(?![./-]\w)", self.text, re.IGNORECASE) is not None

    @property
    def must_change(self) -> bool:
        # "Which functions read and write files?" orders nothing, and nor does "Make sure that it runs."
        orders = re.sub(r"(?i)(^|(?<=[.!?] ))(wh\w+|how|is|are|does|did)\b[^?\n]*\?|make sure", "", self.text)
        return Intent(orders)._orders(_CHANGE)

    @property
    def must_run(self) -> bool:
        if self._says(rf"(?:don't|do not|never|without) (?:{_RUN}|running)"):
            return False
        return self._orders(_RUN) or self._says(
            r"by running|when (?:\w+ )?(?:run|executed)|what does \S+ (?:print|output)"
        )

    @property
    def runs_first(self) -> bool:
        return re.match(rf"\s*(?:please )?(?:{_RUN})\b", self.text, re.IGNORECASE) is not None

    @property
    def may_change(self) -> bool:
        if self.must_change or self._says("should (?:be|say)|needs? to be|to pass"):
            return True
        if self.runs_first or self._orders(_ASK):
            return False
        return self._says("(?:can|could|would|will) you") or not self.text.rstrip().endswith("?")

    @property
    def only_adds(self) -> bool:
        if self._says(f"{_REMOVE}|{_REWRITE}|change|set|update|fix|instead|in place of"):
            return False
        if self._orders(rf"{_ADD}|(?:put|note|jot) .+ (?:on|in|into|at the)"):
            return True
        return self._says(r"lacks|as well|one more|too(?=[.,!]|$)|new (?:line|entry|item|row)")

    @property
    def adds_at_start(self) -> bool:
        return self._says(r"prepend|(?:at|to) the (?:very )?(?:top|start|beginning)|as the first line")

    @property
    def adds_an_item(self) -> bool:
        return self._says("list|item|bullet") and not self._says("line|paragraph|heading")

    @property
    def may_discard(self) -> bool:
        """Whether most of a file's content may go."""
        return self._says(f"{_REMOVE}|{_REWRITE}|only|just|exactly")

    @property
    def renames(self) -> bool:
        return self._says(r"renam\w+|be (?:called|named)|name of|call it|(?:new|better|different) name")

    @property
    def copies(self) -> bool:
        return self._says("copy|duplicate|back up|a backup") and not self._says(r"move|renam\w+")

    @property
    def wants_new_file(self) -> bool:
        return self._says(r"(?:an?|new) (?:\w+ )?file") or self._orders(r"create [\w/-]*\.\w+")

    @property
    def every_occurrence(self) -> bool:
        return self.renames or self._says(r"all|every\w*|each|both|throughout|typos?|\w*spel\w+|replace")

    @property
    def needs_diagnosis(self) -> bool:
        """Whether the model must itself find what is wrong."""
        if self.fixes_tests:
            return True
        is_fault = self._says(r"fix|bug|typos?|\w*spel\w+|crash\w*|mistakes?|\w+Error")
        return is_fault and self.may_change and not _QUOTED.search(self.text)

    @property
    def fixes_tests(self) -> bool:
        """Whether the job is to get tests to pass, as opposed to writing or changing them."""
        about_tests = re.search(r"(?<![a-z])(?:py|unit)?tests?(?![a-z])", self.text, re.IGNORECASE)
        if not about_tests or not self._says(r"fail\w*|pass(?:es|ing)?|broken|green"):
            return False
        if self._says(r"tests? (?:itself )?(?:is|are) (?:wrong|outdated|out of date|incorrect)"):
            return False
        return self.may_change and not self._orders(
            r"(?:add|write|create|update|change|edit) (?:\w+ ){0,3}test\w*"
        )

    def protects(self, path: str) -> bool:
        return self.fixes_tests and _TEST_FILE.search(path) is not None

    def may_delete(self, path: str) -> bool:
        """Removing something from a file is no reason to remove the file."""
        if self.must_change and not self._says(_REMOVE):
            return False
        name = re.escape(posixpath.basename(path))
        return not self._says(rf"(?:from|in|(?<!rid )of|inside) (?:the )?(?:file )?\S*?{name}")

    @property
    def only_removes_files(self) -> bool:
        """Whether whole files or folders are to go, and nothing else is asked for."""
        words_between = r"(?:(?!(?:from|in|of|inside|to)\b)\S+ ){0,4}"
        removal = rf"(?:{_DELETE}) {words_between}(?:files?|folders?|director(?:y|ies))"
        return self._orders(removal) and not Intent(re.sub(rf"(?i){removal}", "", self.text)).must_change

    def spares(self, path: str) -> bool:
        """Whether the request picks files by a name or an extension, and this file is none of them."""
        extensions = re.findall(r"(?<![\w/])\*?(\.\w+)\b", self.text)
        if not extensions and not self.paths:
            return False
        if self._says("except|but|keep|other|apart"):  # what is named may be what stays
            return False
        if any(path.startswith(posixpath.normpath(each) + "/") for each in self.paths):
            return False
        stem = posixpath.splitext(path)[0]
        is_picked = (
            self.names(path) or path.endswith(tuple(extensions)) or words_of(stem) & words_of(self.text)
        )
        return not is_picked

    def keeps_name(self, path: str, target: str) -> bool:
        """Whether a move to another folder gives the file a name that nobody asked for."""
        folder, name = posixpath.split(target)
        if folder == posixpath.dirname(path) or self.renames or not self._orders("move|put"):
            return False
        return not re.search(rf"(?i)(?<!\w){re.escape(posixpath.splitext(name)[0])}(?!\w)", self.text)

    def names(self, path: str) -> bool:
        """Whether the request gives the file's path or its name."""
        name = re.escape(posixpath.basename(path.rstrip("/")))
        return (
            re.search(rf"(?<![\w.-]){name}(?![\w/-]|\.\w)", self.text, re.IGNORECASE | re.ASCII) is not None
        )

    def names_folder(self, name: str) -> bool:
        return re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", self.text) is not None

    @property
    def paths(self) -> list[str]:
        """The words that look like paths."""
        return list(dict.fromkeys(re.findall(r"[\w./-]*[./][\w./-]*\w", self.text)))

    @property
    def terms(self) -> list[str]:
        """The quotations and identifiers, which are worth searching for."""
        found = ["".join(groups) for groups in _QUOTED.findall(self.text)]
        found += _IDENTIFIER.findall(self.text) + _AFTER_KIND.findall(self.text)
        return [term for term in dict.fromkeys(found) if len(term) > 2 and not _FILLER.fullmatch(term)]

    @property
    def words(self) -> set[str]:
        """The words that could tell one line or file from another, without those of paths."""
        prose = re.sub(r"\S*/\S*|\S+\.[a-z]{1,4}\b", " ", self.text)
        return {word for word in words_of(prose) if not _FILLER.fullmatch(word)}


def words_of(text: str) -> set[str]:
    """The words in lower case: each identifier whole, and in its parts."""
    found = re.findall(r"\w+", text) + re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    return {word.lower() for word in found if len(word) > 2 or word.isdigit()}
