import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.text import patch
from benthic.text.replace import EditError

TWINS = "class A:\n    def run(self):\n        pass\n\nclass B:\n    def run(self):\n        pass\n"


def updated(text, body):
    texts = {"f": text}
    patch.plan(patch.parse(f"*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch\n"), texts)
    return texts["f"]


@pytest.mark.parametrize(
    ("text", "body", "expected"),
    [
        ("a\nb\nc\n", " a\n-b\n+B", "a\nB\nc\n"),
        ("a\nb", "@@\n-b\n+B\n+C", "a\nB\nC"),
        ("a\n\nb\n", "@@\n a\n\n-b\n+B\n\n", "a\n\nB\n"),
        ("a  \nb\t\n", "@@\n a\n-b\n+B", "a  \nB\n"),
        ("    a\n    b\n", "@@\n a\n-b\n+    B", "    a\n    B\n"),
        ("  x\nx\n", "@@\n-x\n+y", "  x\ny\n"),
        ("x\nx\n", "@@\n-x\n+y\n*** End of File", "x\ny\n"),
        ("x\n-\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\n-\n2\n"),
        ("a\nb\n", "@@\n+c", "a\nb\nc\n"),
        ("a\nb\n", "@@ a\n+c", "a\nc\nb\n"),
        ("", "@@\n+a", "a\n"),
        ("a\n", "@@\n-a", ""),
        ("a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c", "a\nc\n"),
        ("a\nb\n", "@@ a\n a\n-b\n+c", "a\nc\n"),
        ("a\nb\nc\n", "@@ a\n-b\n+B\n@@ a\n-c\n+C", "a\nB\nC\n"),
        ("*** End Patch\n", "@@\n *** End Patch\n+*** Delete File: f", "*** End Patch\n*** Delete File: f\n"),
        ("a\x0cb\u2028c\nd\n", "@@\n-d\n+e", "a\x0cb\u2028c\ne\n"),
        (TWINS, "@@ class B\n@@     def run(self):\n-        pass\n+        go()", TWINS[:-5] + "go()\n"),
    ],
)
def test_hunks_find_their_place(text, body, expected):
    assert updated(text, body) == expected


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("@@\n-        pass\n+        go()", "fits at line 3 and at line 7"),
        ("@@\n-class C:\n+class D:", "(?s)hunk 1 doesn't fit.*nearest text is at line 1"),
        ("@@ class C\n-        pass", "names after @@ is not there"),
        ("@@\n-class B:\n@@\n-class A:", "hunk 2 fits at line 1, but must come at line 6"),
        ("@@\n class A:", "no line that starts with"),
        ("@@\nclass A:\n+x", "line 4 of the patch"),
        ("*** Move to: \n@@\n+x", "the path is missing"),
    ],
)
def test_an_update_that_does_not_fit_says_why(body, error):
    with pytest.raises(EditError, match=error):
        updated(TWINS, body)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "must start"),
        ("--- a\n+++ b\n", "must start"),
        ("*** Begin Patch\n*** Add File: a\n+x", "cut short"),
        ("*** Begin Patch\n*** End Patch", "names no file"),
        ("*** Begin Patch\n+x\n*** End Patch", "line 2"),
        ("*** Begin Patch\n*** Add File: a\nx\n*** End Patch", "must start with \\+"),
        ("*** Begin Patch\n*** Delete File: a\n-x\n*** End Patch", "nothing may follow"),
    ],
)
def test_a_malformed_patch_says_why(text, error):
    with pytest.raises(EditError, match=error):
        patch.parse(text)


texts = st.lists(st.sampled_from(["a\n", "b\n", " a\n", "\n", "+\n", "@@\n"]), min_size=1, max_size=12)


@given(texts, texts)
def test_a_diff_gives_the_new_text_or_is_refused_as_ambiguous(old, new):
    body = "".join(list(difflib.unified_diff(old, new, n=2))[2:])
    if body:
        try:
            assert updated("".join(old), body) == "".join(new)
        except EditError as error:
            assert " and at line " in str(error)


@given(texts, texts)
def test_a_change_becomes_one_edit_of_unique_text(old, new):
    old, new = "".join(old), "".join(new)
    before, after = patch.as_edit(old, new)
    assert old.find(before) == old.rfind(before) and old.replace(before, after) == new
