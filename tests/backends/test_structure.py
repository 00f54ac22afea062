"""A reader can follow a call to the disk, and no module needs one that needs it."""

import ast
import os
import traceback
from graphlib import TopologicalSorter
from pathlib import Path

import benthic
from benthic import create_deep_agent
from benthic.backends import FilesystemBackend
from benthic.testing import ScriptedModel, call

PACKAGE = Path(benthic.__file__).parent


def test_an_edit_reaches_the_disk_in_few_frames(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")
    frames, rename = [], os.replace

    def watched(source, target):
        frames.extend(one for one in traceback.extract_stack() if one.filename.startswith(str(PACKAGE)))
        rename(source, target)

    edit = call("edit_file", file_path="/a", old_string="old", new_string="new")
    model = ScriptedModel([call("read_file", file_path="/a"), edit, "Done."])
    agent = create_deep_agent(model, backend=FilesystemBackend(tmp_path))
    monkeypatch.setattr(os, "replace", watched)
    agent.invoke({"messages": "Go."})

    names = [f"{Path(frame.filename).stem}.{frame.name}" for frame in frames]
    assert (tmp_path / "a").read_text() == "new"
    assert names[-5:] == ["files.edit", "base.edit", "base._change", "filesystem.put_blob", "writing.replace"]
    assert len(names) <= 16, names


def test_no_imports_form_a_cycle():
    """Imports inside functions, and those for type checking, count too."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
        if path.stem != "__init__"
    }
    imports = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imports[module] |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
    assert "benthic._backend_core.router" in imports["benthic._files.files"]
    TopologicalSorter(imports).prepare()  # a CycleError names the modules
