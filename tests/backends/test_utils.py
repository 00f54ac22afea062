import pytest

from benthic.backends import utils
from benthic.backends.protocol import ReadResult


def test_line_numbers_continue_long_lines():
    numbered = utils.format_content_with_line_numbers("a" * 5001 + "\nb\n", start_line=9)
    assert numbered == f"  9  {'a' * 5000}\n9.1  a\n 10  b"


def test_records():
    record = utils.update_file_data(utils.create_file_data("old", created_at="then"), "a\r\nb\nc")
    page = utils.slice_read_response(record, 1, 1)
    assert (page.file_data["content"], page.file_data["created_at"], page.next_offset) == ("b\n", "then", 2)
    assert "exceeds file length (3 lines)" in utils.slice_read_response(record, 3, 1).error
    assert utils.file_data_to_string({"content": ["a", "b"]}) == "a\nb"
    assert utils.check_empty_content(" \n") and utils.check_empty_content("a") is None


def test_replacement():
    assert utils.perform_string_replacement("a a", "a", "b", replace_all=True) == ("b b", 2)
    assert "appears 2 times" in utils.perform_string_replacement("a a", "a", "b")


def test_paths_and_ids():
    assert [utils.validate_path(path) for path in ("a\\b", "/a/./b//", "wait...md")] == [
        "/a/b",
        "/a/b",
        "/wait...md",
    ]
    for path in ("a/../b", "~/a", "C:\\a", "/b"):
        with pytest.raises(ValueError, match=r"not allowed|not supported|must start"):
            utils.validate_path(path, allowed_prefixes=["/a/"])
    assert (
        utils.sanitize_tool_call_id("../a\\b") == "___a_b"
        and len(utils.sanitize_tool_call_id("a" * 500)) < 100
    )


def test_truncation_says_so():
    for result in ("a" * 90_000, ["a" * 1000] * 100):
        cut = utils.truncate_if_too_long(result)
        assert len(str(cut)) <= 80_000 and utils.TRUNCATION_GUIDANCE in cut


def test_searching_and_formatting():
    files = {"/d/a.py": {"content": "x\ny\nx"}, "/d/b.md": "x", "/dd/c.py": "x"}
    matches = utils.grep_matches_from_files(files, "x", "/d", "*.py").matches
    assert utils.format_grep_matches(matches, "count") == "/d/a.py: 2"
    assert utils.format_grep_matches(matches, "content") == "/d/a.py:\n  1: x\n  3: x"
    matches[1]["context_after"] = [{"line": 4, "text": "z"}]
    assert utils.format_grep_matches(matches, "content") == "/d/a.py:\n  1: x\n  --\n  3: x\n  4- z"
    assert utils.regex_literal_hint("a|b") and utils.regex_literal_hint("f(x)") is None


@pytest.mark.parametrize(
    "fields", [{"start_line": 1}, {"total_lines": 1}, {"start_line": 1, "end_line": 3, "next_offset": 2}]
)
def test_a_window_that_contradicts_itself_is_refused(fields):
    with pytest.raises(ValueError, match="ReadResult"):
        ReadResult(**fields)
