import subprocess

import pytest

from benthic.text.placeholders import Placeholders


@pytest.mark.parametrize(
    ("template", "arguments", "filled"),
    [
        ("Fix $ARGUMENTS.", 'it "all" $1', 'Fix it "all" $1.'),
        ("$2, then $1", 'don\'t "two words"', "two words, then don't"),
        ("$0 $1 $ARGUMENTS[1]", "a b", "a b b"),
        ("$1 for $1.50, $10 or $3", "a", "a for $1.50, $10 or $3"),
        ("${1:-main} ${2:-all} ${HOME:-x} $HOME", "a", "a all ${HOME:-x} $HOME"),
        ("$issue on $branch.", r"C:\a", r"C:\a on ."),
        ("修复$ARGUMENTS的问题", "登录", "修复登录的问题"),
    ],
)
def test_prose(template, arguments, filled):
    assert Placeholders(template, arguments, ["issue", "branch"]).fill(template) == filled


@pytest.mark.parametrize(
    "line",
    [
        "printf %s $1",
        'printf %s "$1"',
        "printf %s '$1'",
        'printf %s "${ARGUMENTS}"',
        'printf %s "$(printf %s "$1")"',
        ": \"it's\" '\"'; printf %s $1$2",
        ': # it\'s\nprintf %s "$1"',
    ],
)
@pytest.mark.parametrize("value", ["a;touch${IFS}x", "$(>x)`>x`", "';>x;'", 'a";>x;"\\', "*"])
def test_an_argument_stays_text_in_a_command(tmp_path, line, value):
    arguments = value if "ARGUMENTS" in line or value[0] != "'" else f'"{value}"'
    filled = Placeholders(line, arguments).fill_command(line)
    done = subprocess.run(["bash", "-c", filled], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == value and not list(tmp_path.iterdir())


def test_bare_arguments_are_words_and_awk_keeps_its_own():
    line = "git log $ARGUMENTS | awk '{print $3}'"
    filled = Placeholders(line, '-3 "a b"').fill_command(line)
    assert filled == "git log -3 'a b' | awk '{print $3}'"
