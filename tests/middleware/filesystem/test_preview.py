import re

from hypothesis import given
from hypothesis import strategies as st

from benthic._files.preview import _diff

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=30).map("".join)


def patched(old, diff):
    lines, result, done = old.splitlines(), [], 0
    for row in diff.splitlines()[2:]:
        if hunk := re.match(r"@@ -(\d+),(\d+)", row):
            start = int(hunk[1]) - (hunk[2] != "0")
            result, done = result + lines[done:start], start
            continue
        if row[0] != "+":
            assert lines[done] == row[1:]
            done += 1
        if row[0] != "-":
            result.append(row[1:])
    return result + lines[done:]


@given(texts, texts, texts, texts)
def test_the_diff_turns_the_old_text_into_the_new(start, old, new, end):
    old, new = start + old + end, start + new + end
    assert patched(old, _diff("/a", old, new)) == new.splitlines()


def test_one_change_in_a_long_file_is_one_short_hunk():
    old = "".join(f"{n}\n" for n in range(50_000))
    assert _diff("/a", old, old.replace("\n30000\n", "\nx\n")).splitlines()[2:5] == [
        "@@ -29998,7 +29998,7 @@",
        " 29997",
        " 29998",
    ]
