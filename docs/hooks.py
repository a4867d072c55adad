"""What `mkdocs build` adds to the pages here: the README as the front page, their order, and the API reference."""

import re
from collections import defaultdict
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
SECTIONS = {  # by the package's layer
    "data": "Trees and tables",
    "examples": "Example data",
    "models": "Models",
    "results": "Fits and tests",
    "inference": "Several fits",
    "histories": "Histories",
    "report": "Figures and export",
    "errors": "Errors",
}
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")  # to a file of the repository


def on_config(config):
    """Every page, in the order of the README's table of them; any others follow."""
    listed = re.findall(r"^\|.*?\]\(docs/([^)#]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    pages = dict.fromkeys([*listed, *sorted(path.name for path in DOCS.glob("*.md"))])
    config.nav = [{"Start": "index.md"}, *pages, {"API reference": "api.md"}]


def reference():
    names = defaultdict(list)
    stub = (ROOT / "jaxphylo/__init__.pyi").read_text(encoding="utf-8")
    for module, name in re.findall(r"^from \.(\S+) import (\w+)", stub, re.MULTILINE):
        names[module.split(".")[0]].append(f"::: jaxphylo.{module}.{name}")
    lines = ["# API reference", "After `import jaxphylo as jp`, each name below is `jp.<name>`."]
    for layer in sorted(names, key=list(SECTIONS).index):
        lines += [f"## {SECTIONS[layer]}", *names[layer]]
    return "\n\n".join(lines)


def address(path):
    """Where a file of the repository lies in the site."""
    if path == ROOT / "README.md":
        return "index.md"
    place = path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()
    return f"{place}/index.md" if path.is_dir() else place


def on_files(files, config):
    """Files outside this folder join the site if a page links to them."""

    def add(path):
        if not path.exists() or address(path) in files.src_uris:
            return
        if path.is_dir():
            inside = sorted(item for item in path.iterdir() if item.is_file())
            listing = f"# {path.name}\n\n" + "".join(f"- [{item.name}]({item.name})\n" for item in inside)
            files.append(File.generated(config, address(path), content=listing))
            for item in inside:
                add(item)
        else:
            files.append(File.generated(config, address(path), abs_src_path=str(path)))

    add(ROOT / "README.md")
    files.append(File.generated(config, "api.md", content=reference()))
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for link in LINK.findall(page.read_text(encoding="utf-8")):
            add((page.parent / link).resolve())
    return files


def on_page_markdown(markdown, page, **_):
    """Links are written for the repository, where the README is one folder above the other pages."""
    if "/" in page.file.src_uri or not page.file.abs_src_path:
        return markdown
    folder = Path(page.file.abs_src_path).parent
    return LINK.sub(lambda link: address((folder / link[0]).resolve()), markdown)
