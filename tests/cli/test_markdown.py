import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from benthic.cli.chat.terminal import Markdown, split_settled
from benthic.cli.common import safe


def shown(text):
    console = Console(width=40)
    return "\n".join("".join(part.text for part in line) for line in console.render_lines(Markdown(text)))


def test_a_block_settles_only_when_the_next_has_begun():
    assert split_settled("One\n\nTwo") == ("", "One\n\nTwo")
    assert split_settled("One\n\nTwo\n") == ("One\n", "Two\n")
    for unfinished in ("```\na\n\nb\n", "1. a\n\n2. b\n", "| a |\n|---|\n| b |\n"):
        assert split_settled(unfinished) == ("", unfinished)


def test_no_text_is_lost():
    long = "x" * 100
    text = shown(
        f"<div>kept</div>\n\n[a](http://b.example/c)\n\n```py\n{long}\n```\n\n| a |\n|---|\n| {long} |"
    )
    assert "<div>kept</div>" in text and "http://b.example/c" in text
    assert text.count("x") == 201


def test_lines_and_dunder_names_stay_as_written():
    lines = shown("See __init__.py\nand **this**").split("\n")
    assert [line.rstrip() for line in lines] == ["See __init__.py", "and this"]


@pytest.mark.parametrize(
    "text",
    [
        *("w**2 + h**2", "a*b*c", "(a)*(b)*(c)", "a[i]*b[j]*c", "w**2 + h**(1/2)", "2 * 3 * 4"),
        *("f(*args, **kwargs)", "*args or a*b", "src/*.py or lib/*.py", "*.py or lib/*.py", "a/**/b/**/c"),
    ],
)
def test_formulas_and_patterns_keep_their_asterisks(text):
    assert shown(text).rstrip() == text
    assert shown(f"- so {text}").split("so ")[1].rstrip() == text


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("(*a*), **b**: ***c***. **src/**, **`d`**", "(a), b: c. src/, d"),
        ("**a**/**b** and **x = a*b*c**", "a/b and x = a*b*c"),
        ("这是**重点**内容", "这是重点内容"),
    ],
)
def test_emphasis_is_still_emphasis(text, plain):
    assert shown(text).rstrip() == plain


@given(
    st.lists(
        st.sampled_from(["\x1b", "&#x202e;", "&#13;", "%1b", "<http://a/", ">", "[", "](", ")", "`", "\n"])
    )
)
def test_nothing_that_a_terminal_obeys_gets_through(pieces):
    text = shown("".join(pieces))
    assert safe(text) == text
