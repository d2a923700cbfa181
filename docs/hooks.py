"""MkDocs hooks: the site also gets the files outside docs/ that its pages link to."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]


def outside_pages():
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        yield name, (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
    for path in sorted(ROOT.glob("examples/*.py")):
        code = path.read_text(encoding="utf-8")
        yield f"examples/{path.name}.md", f"# {path.name}\n\n````python\n{code}````\n"


def on_files(files, config):
    for name, text in outside_pages():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    """Links that leave docs/ in the repository lead to those pages in the site."""
    markdown = re.sub(r"\]\(\.\./(examples/\w+\.py)\)", r"](\1.md)", markdown)
    return re.sub(r"\]\(\.\./([A-Z]+\.md)", r"](\1", markdown)
