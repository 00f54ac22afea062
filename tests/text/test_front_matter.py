import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.text.front_matter import as_text, split_front_matter


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("d: Use when: asked", "Use when: asked"),
        ("d: Use when: asked\n  or told", "Use when: asked or told"),
        ("d: wrapped\nwith no indent", "wrapped with no indent"),
        ("d: >\n  folded\n  text\nother: a: b", "folded text\n"),
        ('d: "Say "hi" to them"', 'Say "hi" to them'),
        ("d: [beta] Converts files", "[beta] Converts files"),
        ("d: *Always* use it", "*Always* use it"),
        ("d: @team's `tool`", "@team's `tool`"),
        ("d：中文", "中文"),
        ("d:\u00a0text", "text"),
        ("d: 1.10", "1.10"),
        ("d: no", "no"),
        ("d:\n\tk: a: b", {"k": "a: b"}),
        ("d:\n- a\n- b\nother: a: b", ["a", "b"]),
        ("d: !!python/object/apply:os.getcwd x", "x"),
    ],
)
def test_headers_as_people_write_them(header, value):
    fields, body = split_front_matter(f"---\nname: x\n{header}\n---\nBody\n---\n")
    assert (fields["name"], fields["d"], body) == ("x", value, "Body\n---\n")


@pytest.mark.parametrize("text", ["\ufeff---\r\na: b\r\n---\r\n", "\n--- \ra: b\r---", "---\n  a: b\n...\n"])
def test_fences_as_editors_save_them(text):
    assert split_front_matter(text) == ({"a": "b"}, "")


def test_text_with_no_header_is_all_body():
    assert split_front_matter("# Title\n---\n") == ({}, "# Title\n---\n")


def test_aliases_are_not_expanded():
    levels = "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    assert split_front_matter(f"---\na0: &a0 x\n{levels}---\n")[0]["a59"] == ["*a58", "*a58"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\na: b\n", "no closing"),
        ("---\n- a\n---\n", "key: value"),
        ("---\na: [b\n---\n", "no closing ']'"),
        pytest.param("---\na: " + "x" * 1_000_000 + "\n---\n", "over the limit", id="size"),
        pytest.param("---\na: " + "[" * 50 + "]" * 50 + "\n---\n", "levels deep", id="depth"),
    ],
)
def test_refusals_name_their_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        split_front_matter(text)


@given(st.text("ab: \n\t-[]{}'\"#&*!|>?,%\0\ud800", max_size=40))
def test_any_header_gives_fields_or_a_value_error(header):
    try:
        fields, _ = split_front_matter(f"---\n{header}\n---\n")
    except ValueError as error:
        assert "front matter" in str(error) or "no closing" in str(error)
    else:
        assert all(isinstance(key, str) for key in fields)


@pytest.mark.parametrize(
    "rest",
    [
        'user: "Check it"\nassistant: "I will"',
        'Examples:\n\n<example>\nContext: A change.\nuser: "Check it"\nnote: soon\n</example>',
        "  user: Check it\n  assistant: I will",
    ],
)
@pytest.mark.parametrize("start", ["Reviews.", "", "|"])
def test_a_dialogue_is_part_of_a_description(start, rest):
    header = f"description: {start}\n{rest}\nTools: Read\ncontext: fork\nother: x"
    fields, _ = split_front_matter(f"---\n{header}\n---\n")
    assert as_text(fields.pop("description")).replace(",", "").split()[-len(rest.split()) :] == rest.split()
    assert fields == {"Tools": "Read", "context": "fork", "other": "x"}
