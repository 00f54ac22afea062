import codecs
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benthic.text.lines import unify
from benthic.text.replace import EditError, append, replace, rewrite

SAVED_AS = [
    (b"", "utf-8", "naïve 你好 😀 \u2028\f"),
    (codecs.BOM_UTF8, "utf-8", "naïve 你好"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "你好 😀 \u0a0d"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "你好 😀"),
    (codecs.BOM_UTF32_LE, "utf-32-le", "你好 😀"),
    (b"", "utf-16-le", "plain text"),
    (b"", "gbk", "这是一个中文文件"),
    (b"", "cp932", "これは日本語の表です"),
    (b"", "cp1252", "Don’t touch the café menu."),
    (b"", "cp1251", "Привет, это текст"),
]
ENDS = st.sampled_from(["\n", "\r\n", "\r"])


@settings(max_examples=400)
@given(st.sampled_from(SAVED_AS), st.data())
def test_an_edit_changes_no_byte_outside_its_match(saved_as, data):
    bom, encoding, phrase = saved_as
    line = st.sampled_from([phrase, " x", "\t", "a\\b ", *phrase.split(" ")[:1]])
    lines = st.lists(st.tuples(line, ENDS).map("".join), max_size=4).map("".join)
    before, inside, after = f"{phrase}{data.draw(ENDS)}{data.draw(lines)}", data.draw(lines), data.draw(lines)
    after += data.draw(st.sampled_from(["", "no last line end"]))
    new = "(" + "\n".join(data.draw(st.lists(line, max_size=3))) + ")"
    head, tail = bom + before.encode(encoding), after.encode(encoding)
    original = head + f"<{inside}>".encode(encoding) + tail

    changed, times = replace(original, "<" + unify(inside) + ">", new)

    assert times == 1 and changed.startswith(head) and changed.endswith(tail)
    middle = changed[len(head) : len(changed) - len(tail)].decode(encoding)
    assert unify(middle) == new
    assert set(re.findall("\r\n|\r|\n", middle)) <= set(re.findall("\r\n|\r|\n", before + inside + after))


@pytest.mark.parametrize(
    ("data", "old", "new", "wanted"),
    [
        (b"a\r\nb\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nb\nc\nD", b"a\r\nb\nc\r\nD"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\r\n", "a\n", "", b"b\r\n"),
        ("cafe\u0301 x".encode(), "caf\xe9", "tea", b"tea x"),
        ("é ü ñ ".encode() + b"\x92 x", "x", "y", "é ü ñ ".encode() + b"\x92 y"),
        ("これは日本語の文章です".encode("cp932") + b"\x87\x90 x", "x", "y", None),
    ],
)
def test_examples(data, old, new, wanted):
    assert replace(data, old, new) == (wanted or data[:-1] + b"y", 1)


@pytest.mark.parametrize(
    ("data", "old", "new", "words"),
    [
        ("Don’t touch the café menu.".encode("cp1252"), "menu", "你", "U\\+4F60.*cp1252"),
        ("x".encode("utf-16") + b"\0", "x", "y", "encoding is unclear"),
        (b"x\0\0\1\2", "x", "y", "binary"),
        (b"x", "", "y", "cannot be empty"),
        (b"x\ny\nx\n", "x", "z", "2 times in file, on lines 1, 3"),
        (b"x\rb\rx\r", "x", "z", "lines 1, 3"),
        (b"import os\n\ndef total(items):\n", "def totals(item):", "", "line 3.\ndef total\\(items\\):"),
        (b"if x:\n\treturn 1\n", "if x:\n    return 1", "", "line 1. It differs only in spacing"),
        ("a\xa0= 1\n".encode(), "a = 1", "", "U\\+00A0"),
        (b"a\nlast", "last\n", "", "has no newline after it"),
    ],
)
def test_a_refusal_names_the_cause(data, old, new, words):
    with pytest.raises(EditError, match=words):
        replace(data, old, new)


def test_appending_and_rewriting_keep_the_way_a_file_was_saved():
    data = "a\r\n".encode("utf-16")
    assert append(data, "b\n") == "a\r\nb\r\n".encode("utf-16")
    assert rewrite(data, "b\nc") == "b\r\nc".encode("utf-16")
