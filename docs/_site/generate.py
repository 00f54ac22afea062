"""MkDocs hooks that add a page for each example, and the API reference."""

import ast
import json
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
_pages = {}  # the generated Markdown, by its path in the site


def on_config(config):
    """Write the pages, and list them in the two sections that `nav` leaves empty."""
    _pages.clear()
    sections = {"Examples": example_pages, "API reference": reference_pages}
    for entry in config.nav:
        (section,) = entry
        if section in sections:
            for title, path, markdown in sections[section]():
                entry[section].append({title: path})
                _pages[path] = markdown


def on_files(files, config):
    for path, markdown in _pages.items():
        files.append(File.generated(config, path, content=markdown))


def on_page_markdown(markdown, **_):
    """In the repository a link leads to an example's file, and on the site to its page."""
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)


def example_pages():
    for path in sorted(ROOT.glob("examples/*.py")):
        source = path.read_text(encoding="utf-8")
        module = ast.parse(source)
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
        markdown = f"# {path.name}\n\n{ast.get_docstring(module)}\n\n````python\n{code}\n````\n"
        yield path.name, f"examples/{path.stem}.md", markdown


def reference_pages():
    """Each class and function of tests/public_api.json once, under its shortest import path."""
    package = griffe.load("benthic", search_paths=[ROOT / "src"])
    recorded = json.loads((ROOT / "tests/public_api.json").read_text(encoding="utf-8"))
    names = [name.replace(":", ".") for name in recorded if re.fullmatch(r"[\w.]+:\w+", name)]
    pages, seen = {}, set()
    names.sort(key=lambda name: (name.count("."), name.lower()))
    for name in ["benthic.create_deep_agent", *names]:  # what most readers came for goes first
        try:
            found = package[name.removeprefix("benthic.")]
            if found.is_alias:
                found = found.final_target
        except griffe.AliasResolutionError:
            continue  # another library defines it, and documents it
        if (found.is_class or found.is_function) and found.path not in seen:
            seen.add(found.path)
            module = name.rpartition(".")[0]
            pages.setdefault(".".join(module.split(".")[:2]), []).append(name)
    for module, members in sorted(pages.items()):
        entries = "\n".join(f"::: {name}\n" for name in members)
        yield module, f"reference/{module}.md", f"# {module}\n\n{entries}"
