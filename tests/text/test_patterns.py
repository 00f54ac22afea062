import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benthic.text.glob import Glob, InvalidGlobPatternError
from benthic.text.grep import PatternError, Query

FILES = ["a.py", ".h.py", "src/b.py", "src/x/c.ts", ".github/ci.yml", "app/[id]/p.tsx"]


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("*.py", ["a.py", "src/b.py"]),
        ("/*.py", ["a.py"]),
        ("./*.py", ["a.py"]),
        (".*", [".h.py"]),
        ("*.yml", [".github/ci.yml"]),
        ("**/*.yml", []),
        ("src/**", ["src/b.py", "src/x/c.ts"]),
        ("**/**/[!a].{py,ts}", ["src/b.py", "src/x/c.ts"]),
        ("app/[id]/*", ["app/[id]/p.tsx"]),
        (r"app/\[id\]/*", ["app/[id]/p.tsx"]),
        ("", []),
    ],
)
def test_globs(pattern, wanted):
    assert list(filter(Glob(pattern).matches, FILES)) == wanted


@pytest.mark.parametrize(
    "pattern", ["{a,b}" * 40, "{1..999999999999}", "../*", "{a,..}/x", "a" * 9000], ids=range(5)
)
def test_refused_globs(pattern):
    with pytest.raises(InvalidGlobPatternError):
        Glob(pattern)


def test_many_wildcards_do_not_backtrack():
    assert not Glob("**/" * 50 + "*a" * 50 + "b").matches("a/" * 50 + "a" * 200)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"abB.*+?|()^$", "[ab]", "[)|]", r"\.", r"\b", "{0,2}", "(?:", "(?i)", "é"]),
        max_size=6,
    ),
    st.text("abAB.)é\n", max_size=12),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_shortcuts_never_change_what_a_regex_finds(parts, text, ignore_case):
    pattern = "".join(parts)
    try:
        plain = re.compile(pattern, re.IGNORECASE * ignore_case)
        query = Query(pattern, regex=True, ignore_case=ignore_case)
    except (re.error, PatternError):
        assume(False)
    wanted = [number for number, line in enumerate(text.splitlines(), 1) if plain.search(line)]
    assert [hit.line for hit in query.search([text])] == wanted
    assert not wanted or all(query.may_match(text.encode(one)) for one in ("utf-8", "utf-16", "cp1252"))


def test_context_crosses_blocks_and_leaves_out_other_hits():
    hits = Query("x", context_lines=2).search(["1\n2\n3\n", "x\nx\n", "6\n7\n8\n"])
    assert [(hit.before, hit.line, hit.after) for hit in hits] == [
        ([(2, "2"), (3, "3")], 4, [(6, "6")]),
        ([(3, "3")], 5, [(6, "6"), (7, "7")]),
    ]


@pytest.mark.parametrize("pattern", ["(", "((a{999}){999}){999}"])
def test_refused_regexes(pattern):
    with pytest.raises(PatternError, match="Invalid regex"):
        Query(pattern, regex=True)
