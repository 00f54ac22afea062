"""Which simple commands only read, and only inside given folders.

Each program has a list of the options that are known to be harmless. Any other option, an abbreviation of one
included, may write, start a program or follow links out, and so the command is not taken to only read.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benthic.cli.session import git
from benthic.cli.session.saved_keys import is_secret, secrets, secrets_in
from benthic.text.shell import SimpleCommand, Word

_MAX_MATCHES = 5000


def _options(flags: str = "", valued: str = "", long: str = "") -> re.Pattern[str]:
    """Short options without a value and with one, and long ones. A `name=` must have its value attached."""
    forms = [r"--?", r"-\d+"]
    if flags:
        forms.append(f"-[{flags}]+")
    if valued:
        forms.append(f"-[{flags}{valued}]*?[{valued}].*")
    for name in long.split():
        forms.append(f"--{name}.*" if name.endswith("=") else f"--{name}(=.*)?")
    return re.compile("|".join(forms), re.DOTALL)


_SEARCH = (
    "after-context before-context context color count files-with-matches files-without-match fixed-strings "
    "ignore-case invert-match line-number line-regexp max-count no-filename only-matching quiet regexp text "
    "with-filename word-regexp "
)
_GREP = _SEARCH + "binary-files exclude exclude-dir extended-regexp include null perl-regexp recursive"
_RG = _SEARCH + (
    "case-sensitive column count-matches files glob heading hidden iglob json max-columns max-depth "
    "multiline multiline-dotall no-heading no-ignore no-ignore-vcs no-line-number no-messages null pcre2 "
    "replace smart-case sort sortr stats trim type type-list type-not vimgrep"
)
_FIND = (
    "a and o or not name iname path ipath wholename regex iregex regextype type maxdepth mindepth depth "
    "empty size mtime mmin newer perm user executable prune print print0 printf ls quit"
)
_PROGRAMS = {
    "cat": _options("AbEenstTv", long="number show-all"),
    "cmp": _options("bls"),
    "cut": _options("s", "bcdf", "characters delimiter fields"),
    "diff": _options("abBciNpqsuwy", "CU", "brief color ignore-all-space side-by-side unified"),
    "du": _options("abchkms", "d", "apparent-size exclude human-readable max-depth summarize"),
    "file": _options("bi", long="brief mime mime-type"),
    "find": re.compile(rf"-\d+\w?|-({'|'.join(_FIND.split())})"),
    "grep": _options("abcEFGhHiIlLnoPqrsvwxzZ", "ABCem", _GREP),
    "head": _options("qv", "cn", "bytes lines"),
    "ls": _options("1aAcCdFgGhiklmnopqrRsStuUvxX", long="all color group-directories-first sort time-style"),
    "nl": _options("", "bnsvw"),
    "realpath": _options("ems"),
    "rg": _options("0acFHiIlnNoPqsSuUvwx.", "ABCdegmMrtT", _RG),
    "sort": _options("bdfghnrsuVz", "kt", "key numeric-sort reverse unique"),
    "stat": _options("t", "c", "format printf"),
    "tac": _options(),
    "tail": _options("qv", "cn", "bytes lines"),
    "tree": _options("adfFhiCnps", long="dirsfirst gitignore noreport prune"),
    "uniq": _options("cdiu", long="count"),
    "wc": _options("clLmw", long="bytes chars lines words"),
}
_FLAGS_OF_TREE = ("-L", "-I", "-P")  # tree takes a value from the next word, even inside a cluster
_OPEN_NO_FILE = {"basename", "dirname", "echo", "false", "pwd", "tr", "true", "which"}
_PRINT_LINES = re.compile(r"((\d+|\$)(,(\+?\d+|\$))?p;? ?)+")

_GIT_HISTORY = _options(
    "abEFipPRrstuwWz",
    "BCGLMnSU",
    "abbrev abbrev-commit after all ancestry-path author before branches cached check cherry-pick color "
    "color-words committer compact-summary count date decorate diff-filter dirstat exit-code find-renames "
    "first-parent follow format full-history function-context graph grep ignore-all-space "
    "ignore-space-change left-right max-count merge-base merges minimal name-only name-status no-color "
    "no-decorate no-ext-diff no-merges no-patch no-renames not numstat oneline patch patience pretty quiet "
    "raw regexp-ignore-case relative remotes reverse shortstat since skip staged stat summary tags "
    "topo-order unified until word-diff",
)
_GIT_LISTS = "color contains format= list merged no-color no-merged points-at sort= "
_GIT = {
    **dict.fromkeys(("diff", "log", "show", "rev-list", "stash list", "stash show"), _GIT_HISTORY),
    "blame": _options("efMnstw", "CL", "date line-porcelain porcelain"),
    "branch": _options("alrv", long=_GIT_LISTS + "all remotes show-current verbose"),
    "describe": _options(long="abbrev all always dirty exact-match long match tags"),
    "grep": _options("acEFhHiIlLnopPqvwW", "ABCe", _SEARCH + "cached extended-regexp name-only untracked"),
    "ls-files": _options("cdimostuz", long="cached deleted exclude-standard ignored modified others stage"),
    "ls-tree": _options("dlrtz", long="full-tree long name-only"),
    "merge-base": _options("a", long="all fork-point is-ancestor"),
    "remote": _options("v", long="verbose"),
    "rev-parse": _options("q", long="abbrev-ref git-dir is-inside-work-tree short show-toplevel verify"),
    "shortlog": _options("ens", long="all email no-merges numbered since summary"),
    "status": _options("bsvz", "u", "branch ignored long porcelain short show-stash untracked-files"),
    "tag": _options("l", "n", _GIT_LISTS),
}
# Without one of these, a name after `git branch` or `git tag` is one to create.
_LISTING = {"-l", "--list", "--contains", "--merged", "--no-merged", "--points-at"}


@dataclass(frozen=True)
class Reading:
    """Judges commands that start in `cwd` and may read `folders`. All of these are real paths."""

    cwd: Path
    folders: Sequence[Path]

    def only_reads(self, command: SimpleCommand) -> bool:
        """Whether the command, with its globs matched now, changes nothing and reads only the folders."""
        argv, inputs = self._expanded(command.words), self._expanded(command.inputs)
        if not argv or inputs is None or command.outputs or not all(map(self._is_inside, inputs)):
            return False
        if command.words[0].pattern:
            return False
        program, *args = argv
        if program in _OPEN_NO_FILE:
            return True
        if program == "git":
            return self._git_only_reads(args)
        if program == "sed":
            is_print = args[:1] == ["-n"] and len(args) > 1 and _PRINT_LINES.fullmatch(args[1])
            return bool(is_print) and self._are_harmless(args[2:], _options())
        if program == "tree":
            args = [arg for arg in args if arg not in _FLAGS_OF_TREE]
        if program == "uniq" and not all(re.match(r"--?\w", arg) for arg in args[:-1]):
            return False  # a second file is its output
        if program == "diff" and any(os.path.isdir(self.cwd / arg) for arg in args):
            return False  # it follows the links in a folder
        if program not in _PROGRAMS:
            return False
        if _searches_folders(program, args) and self._reaches_secret(args):
            return False
        return self._are_harmless(args, _PROGRAMS[program], searches=program in ("grep", "rg"))

    def folder_entered(self, args: Sequence[Word]) -> Path | None:
        """Where `cd` with these arguments leads, if that is surely inside the folders."""
        if len(args) != 1 or args[0].pattern or args[0].expands:
            return None
        target = args[0].text
        # The shell takes `..` from the path as it was spelled, and may look for a name along CDPATH.
        if target.startswith("-") or ".." in target.split("/"):
            return None
        if os.environ.get("CDPATH") and not target.startswith(("/", "./")):
            return None
        if not self._is_inside(target):
            return None
        return Path(os.path.realpath(self.cwd / target))

    def _are_harmless(self, args: Sequence[str], options: re.Pattern[str], *, searches: bool = False) -> bool:
        """Whether every option is listed, and every word stays inside if it is taken for a path.

        No word is trusted to be an option's value, or to be no option because it follows `--`.
        """
        if not all(options.fullmatch(arg) for arg in args if arg.startswith("-")):
            return False
        paths = list(args)
        if searches:  # what is searched for may look like a path, as "/api/users" does
            wanted = next((arg for arg in args if not arg.startswith("-")), None)
            if wanted is not None and len(args) > 1 and not os.path.lexists(self.cwd / wanted):
                paths.remove(wanted)
        return all(map(self._is_inside, paths))

    def _git_only_reads(self, args: list[str]) -> bool:
        while args[:1] == ["--no-pager"]:
            args = args[1:]
        if args[:1] == ["-C"] and len(args) > 2:
            folder = self.folder_entered([Word(args[1])])
            return folder is not None and Reading(folder, self.folders)._git_only_reads(args[2:])
        length = 2 if args[:1] == ["stash"] else 1
        action, args = " ".join(args[:length]), args[length:]
        if action not in _GIT or not self._are_harmless(args, _GIT[action], searches=action == "grep"):
            return False
        if action in ("branch", "tag", "remote"):
            has_names = not all(re.match(r"--?[a-z]", arg) for arg in args)
            if has_names and (action == "remote" or "--" in args or _LISTING.isdisjoint(args)):
                return False
        if secrets() and self._reaches_secret([*args, *git.paths(self.cwd, "--show-toplevel")]):
            return False  # git can show any file of its repository, or compare folders outside one
        return git.is_passive(self.cwd)

    def _reaches_secret(self, paths: Sequence[str | Path]) -> bool:
        """Whether a search from here, or of any of these paths, could read the saved keys or tokens."""
        return bool(secrets_in([self.cwd, *(Path(os.path.realpath(self.cwd / path)) for path in paths)]))

    def _expanded(self, words: Sequence[Word]) -> list[str] | None:
        """The words with their globs matched, since a file's name may be an option. None if unsure."""
        expanded = []
        for word in words:
            if word.expands:
                return None
            if word.pattern is None:
                expanded.append(word.text)
                continue
            names = word.pattern.split("/")
            if not self._is_inside(word.text) or any(map(_may_match_parent, names)):
                return None
            matches = list(islice(glob.iglob(word.pattern, root_dir=self.cwd), _MAX_MATCHES + 1))
            if len(matches) > _MAX_MATCHES or not all(map(self._is_inside, matches)):
                return None
            expanded += sorted(matches) or [word.text]
        return expanded

    def _is_inside(self, path: str) -> bool:
        if path == "/dev/null":
            return True
        # As spelled, too: /proc/self/cwd leads to one place for us and to another for the command.
        spelled, real = os.path.normpath(self.cwd / path), os.path.realpath(self.cwd / path)
        if is_secret(Path(real)):
            return False
        return all(any(map(Path(each).is_relative_to, self.folders)) for each in (spelled, real))


def _searches_folders(program: str, args: Sequence[str]) -> bool:
    """Whether the command reads files that it doesn't name."""
    if program == "grep":
        return any(re.match(r"-\w*r|--recursive", arg) for arg in args)
    return program == "rg"


def _may_match_parent(name: str) -> bool:
    """Older shells match `..` with `.*`."""
    return name.startswith(".") and name != ".." and fnmatch.fnmatchcase("..", name)
