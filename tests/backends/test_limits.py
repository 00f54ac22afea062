import pytest

from tests.support.places import opener


@pytest.fixture(scope="module", params=["state", "disk", "sqlite"])
def opened(request):
    with opener(request.param, request) as opened:
        yield opened


def test_the_size_limit_binds_changes_and_transfers_but_not_paging_or_grep(opened):
    with opened() as backend:
        backend.write("/big.txt", "line\n" * 1000 + "needle\n")
        backend.max_file_size_bytes = 1000
        for result in (
            backend.write("/new.txt", "x" * 1001),
            backend.edit("/big.txt", "needle", "x"),
            *backend.download_files(["/big.txt"]),
            *backend.upload_files([("/new.txt", b"x" * 1001)]),
        ):
            assert "max_file_size_mb" in result.error
        assert backend.read("/big.txt", 1000, 1).file_data["content"] == "needle\n"
        assert [match["line"] for match in backend.grep("needle").matches] == [1001]
        assert backend.delete("/big.txt").error is None


def test_replace_all_cannot_blow_a_file_up(opened):
    with opened(max_file_size_mb=1) as backend:
        backend.write("/a.txt", "x" * 100_000)
        assert "max_file_size_mb" in backend.edit("/a.txt", "x", "y" * 1_000_000, replace_all=True).error


def test_a_catastrophic_regex_ends_at_the_deadline(opened):
    with opened(search_timeout=0.2) as backend:
        backend.write("/a.txt", "a" * 60 + "!\n")
        result = backend.grep(r"^(a|aa)+\1$", regex=True)
        assert result.truncated and "timed out after 0.2 s" in result.error


def test_the_limit_on_alternatives_can_be_set(opened):
    with opened(max_glob_alternatives=2) as backend:
        assert backend.glob("{a,b}").error is None
        assert "limit of 2" in backend.glob("{a,b,c}").error


def test_a_huge_line_is_read_whole_and_grep_says_where_the_match_is(opened):
    line = "x" * 5_000_000 + "needle" + "y" * 1000
    with opened() as backend:
        backend.write("/a.json", f"first\n{line}\nlast")
        assert backend.read("/a.json", 1, 1).file_data["content"] == line + "\n"
        result = backend.grep("needle")
        (match,) = result.matches
        assert match["text"] == f"[characters 4999800-5000300 of {len(line)}] {line[4999800:5000300]}"
        assert match["line"] == 2 and "cut" in result.note


def test_a_search_of_a_binary_file_says_that_it_was_skipped(opened):
    with opened() as backend:
        backend.upload_files([("/data.db", b"\0\1needle")])
        found = backend.grep("needle", "/data.db")
        assert (found.matches, found.note) == ([], "This is a binary file, which is not searched.")
