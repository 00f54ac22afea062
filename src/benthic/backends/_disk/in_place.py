"""Overwriting a file that a rename can't replace. It runs as a program, so it imports nothing of ours.

The new content comes on standard input, its size is the argument, and the file is standard output.
The exit code is an errno.
"""

import errno
import os
import sys
import tempfile
from contextlib import suppress
from io import FileIO


def overwrite(file: FileIO, data: bytes) -> None:
    """If this very process is killed, a copy of the old content stays in the temp folder."""
    file.seek(0)
    old = file.readall()
    with tempfile.NamedTemporaryFile(prefix="benthic-backup-") as backup:
        backup.write(old)
        backup.flush()
        try:
            write_at(file, len(old), data[len(old) :])  # a full disk shows before anything is overwritten
            write_at(file, 0, data[: len(old)])
            file.truncate(len(data))
        except BaseException:
            with suppress(OSError):
                file.truncate(len(old))
                write_at(file, 0, old)
            raise
        os.fsync(file.fileno())


def write_at(file: FileIO, position: int, data: bytes) -> None:
    file.seek(position)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def main() -> int:
    data = sys.stdin.buffer.read()
    if len(data) != int(sys.argv[1]):  # the sender was killed
        return errno.EPIPE
    try:
        overwrite(FileIO(sys.stdout.fileno(), "r+", closefd=False), data)
    except OSError as error:
        return error.errno or errno.EIO
    return 0


if __name__ == "__main__":
    sys.exit(main())
