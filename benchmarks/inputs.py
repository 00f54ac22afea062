"""The files that the rows work on, made once for each size and shared by both libraries."""

import shutil
import sysconfig
from pathlib import Path

FILES_A_FOLDER = 50
LOG_LINE = "2026-01-01T00:00:00Z INFO request served".ljust(99, ".") + "\n"


def store(folder, size):
    from langgraph.store.base import PutOp
    from langgraph.store.sqlite import SqliteStore

    record = {"content": "x" * 1000, "encoding": "utf-8"}
    with SqliteStore.from_conn_string(str(folder / "store.db")) as opened:
        for place in range(size // FILES_A_FOLDER):
            opened.batch([PutOp(("files",), f"/d{place}/f{n}.txt", record) for n in range(FILES_A_FOLDER)])


def tree(folder, size):
    for place in range(size // FILES_A_FOLDER):
        leaf = folder / f"p{place // 10}" / f"d{place}"
        leaf.mkdir(parents=True)
        for number in range(FILES_A_FOLDER):
            (leaf / f"f{number}.py").write_text("pass\n")


def log(folder, size):
    with (folder / "app.log").open("w") as file:
        for _ in range(size):
            file.write(LOG_LINE * 10_000)


def sources(folder, size):
    """`size` copies of the Python files of the standard library and of deepagents' environment."""
    roots = {"stdlib": Path(sysconfig.get_path("stdlib")), "packages": Path(__file__).parents[1] / ".tools"}
    roots["packages"] = next(roots["packages"].glob("deepagents/lib/*/site-packages"))
    for name, root in roots.items():
        for source in root.rglob("*.py"):
            if "site-packages" not in (inner := source.relative_to(root)).parts:
                (folder / "0" / name / inner).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, folder / "0" / name / inner)
    for copy in range(1, size):
        shutil.copytree(folder / "0", folder / str(copy))
