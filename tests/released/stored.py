"""Puts a release's fixtures back as the files that it wrote, and describes the command's flags."""

import sqlite3
from contextlib import closing
from pathlib import Path

RELEASE = Path(__file__).with_name("1752fea")
PLACEHOLDER = "/PLACEHOLDER"  # the folder in which a fixture was written


def restore(part, folder):
    for path in (RELEASE / part).rglob("*"):
        if path.is_dir():
            continue
        target = folder / path.relative_to(RELEASE / part)
        target.parent.mkdir(parents=True, exist_ok=True)
        old, new = PLACEHOLDER.encode(), bytes(folder)
        data = path.read_bytes().replace(old, new).replace(old.hex().upper().encode(), new.hex().encode())
        if path.suffix == ".sql":
            with closing(sqlite3.connect(target.with_suffix(""))) as database:
                database.executescript(data.decode())
        else:
            target.write_bytes(data)
    return folder


def flags(app):
    """Each command, with a word for every spelling of its flags and for each argument.

    `--flag=` takes a value, `0` is the first argument, and `!` marks what is required.
    """
    from typer.main import get_command

    def describe(name, command):
        words, position = [], 0
        for each in command.params:
            required = "!" if each.required else ""
            if each.param_type_name == "argument":
                words.append(f"{position}{required}")
                position += 1
            else:
                value = "" if each.is_flag else "="
                words += [f"{flag}{value}{required}" for flag in (*each.opts, *each.secondary_opts)]
        yield name, " ".join(words)
        for inner, subcommand in getattr(command, "commands", {}).items():
            yield from describe(f"{name} {inner}", subcommand)

    return dict(describe("benthic", get_command(app)))
