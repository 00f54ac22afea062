"""Compares what a sequence did on deepagents and on Benthic. Each difference needs a row of the docs."""

import ast
import re

from tests.compat.parity.sequences import ARCHIVE, FOLDERS

# The first cell of each row of docs/migrating.md that excuses a difference.
TOOL_RAISES = "A tool or a subagent raises"
OVERWRITING = "`write_file` on an existing file"
DOT_DOT = "`..` in a path"
MISSING_FOLDER = "A missing folder, or a folder where a file is needed"
ORDER = "`glob` results"
SAVED_HISTORY = "Saved history in `ls`, `glob` and `grep`"
EMPTY_FILE = "An empty file"
UNKNOWN_SUBAGENT = "An unknown `subagent_type`"
SUBAGENT_DELETES = "A subagent deletes a file in the state"
SUMMARY_ALONE = "Only the last summary is old enough to go"
COMPACTED_MEDIA = "Media that `compact_conversation` takes out of view"
HIDDEN_FILES = "A hidden file, such as `.env`, in `grep`"
EMPTIED_FOLDER = "A folder on disk whose last file is deleted"
ROUTE_DELETED = "`delete` of a composite's route"
ROWS = (
    *(TOOL_RAISES, OVERWRITING, DOT_DOT, MISSING_FOLDER, ORDER, SAVED_HISTORY, EMPTY_FILE),
    *(UNKNOWN_SUBAGENT, SUBAGENT_DELETES, SUMMARY_ALONE, COMPACTED_MEDIA),
    *(HIDDEN_FILES, EMPTIED_FOLDER, ROUTE_DELETED),
)

_CHANGES = ("write_file", "edit_file", "delete")
_EMPTY = "File exists but has empty contents"
_NO_FOLDER = re.compile("path_not_found|not_a_directory")


def compare(theirs, ours):
    """The rows that the differences fall under, and how many calls were compared. Asserts there is no other.

    It stops at a difference that leaves the two with other files.
    """
    rows, calls, files = set(), 0, {}
    subagent_deleted = compacted = False
    for their, our in zip(theirs, ours, strict=True):
        if "status" in their:
            calls += 1
            rows.update(_rows_for_result(their, our, files))
            succeeded = [each["status"] == "success" for each in (their, our)]
            if their["name"] in _CHANGES and any(succeeded) and not all(succeeded):
                break
            if their["name"] == "delete" and their["id"].startswith("sub") and all(succeeded):
                subagent_deleted = True
            compacted |= their["name"] == "compact_conversation"
            continue
        if "files" in their and subagent_deleted and our["files"].items() < their["files"].items():
            rows.add(SUBAGENT_DELETES)
            break
        if compacted and "archive" in their and set(their["archive"]["media"]) < set(our["archive"]["media"]):
            rows.add(COMPACTED_MEDIA)
            our = {**our, "archive": {**our["archive"], "media": their["archive"]["media"]}}
        assert our == their and "raised" not in our, (their, our)
        files = their.get("files", files)
    return rows, calls


def _rows_for_result(their, our, files):
    """`files` are those that both had before the call."""
    assert (our.get("name"), our.get("args")) == (their["name"], their["args"]), (their, our)
    if their["status"] != our["status"]:
        return [_row_for_status(their, our, files)]
    if their["status"] == "error" or their["text"] == our["text"]:  # errors are worded differently
        return []
    if their["name"] in ("ls", "glob", "grep"):
        return _rows_for_listing(their, our)
    if their["name"] == "compact_conversation":
        if "Summarized 1 messages" in their["text"] and "Nothing" in our["text"]:
            return [SUMMARY_ALONE]
        assert our["text"].split()[0] == their["text"].split()[0], (their, our)
        return []
    assert their["name"] == "read_file", (their, our)
    no_lines_asked = their["args"].get("limit") == 0 and "`limit`" in our["text"]
    if no_lines_asked and "`limit`" in their["text"]:
        return []
    assert their["text"].endswith(_EMPTY) and (no_lines_asked or our["text"].endswith(_EMPTY)), (their, our)
    return [EMPTY_FILE]


def _row_for_status(their, our, files):
    args = their["args"]
    path = args.get("file_path", args.get("path", "/"))
    if their["status"] == "error" and ".." in path:
        return DOT_DOT
    if our["status"] == "error":
        if args.get("subagent_type") == "nobody":
            return UNKNOWN_SUBAGENT
        if their["text"] in ("No files found", "No matches found") and _NO_FOLDER.search(our["text"]):
            return MISSING_FOLDER
        if their["name"] == "write_file" and path in (*FOLDERS, "") and "directory" in our["text"]:
            return MISSING_FOLDER
        if _EMPTY in their["text"] and "exceeds file length (1 lines)" in our["text"]:
            return EMPTY_FILE
        if their["name"] == "delete" and path.rstrip("/") == "/kept" and "root" in our["text"]:
            return ROUTE_DELETED
        is_empty = not any(file.startswith(path.rstrip("/") + "/") for file in files)
        if their["name"] == "delete" and path in FOLDERS and is_empty and "not found" in our["text"]:
            return EMPTIED_FOLDER
    raise AssertionError((their, our))


def _rows_for_listing(their, our):
    rows, found = [], [_entries(their["text"]), _entries(our["text"])]
    visible = [[entry for entry in entries if not entry.startswith(ARCHIVE)] for entries in found]
    if visible != found:
        rows.append(SAVED_HISTORY)
    unhidden = [entry for entry in visible[1] if not entry.startswith("/.")]
    if their["name"] == "grep" and visible[0] == unhidden != visible[1]:
        return [*rows, HIDDEN_FILES]
    if their["name"] == "glob" and visible[0] != visible[1]:
        rows.append(ORDER)
        visible[0].sort()
    assert visible[1] == visible[0], (their, our)
    return rows


def _entries(text):
    """Each path of a result, with the lines or the count that `grep` gives for it. Hints are left out."""
    if text.startswith(("No files found", "No matches found")):
        return []
    if text.startswith("["):
        return ast.literal_eval(text)
    return re.split(r"\n(?=/)", text.partition("\n\nNote:")[0])
