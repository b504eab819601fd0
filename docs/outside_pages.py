"""A hook of MkDocs: puts the README, the examples and the like on the site.

Links are written for the repository, where those files lie outside docs/. This points them at
the site's pages, and MkDocs then checks them as it does any other.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
#: The page of each file, by its path in the repository.
PAGES = {
    "README.md": "overview.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "licence.md",
    **{f"examples/{of.name}": f"examples/{of.stem}.md" for of in ROOT.glob("examples/*.py")},
}
SOURCES = {page: source for source, page in PAGES.items()}
#: The path in a relative link, without its anchor.
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        text = (ROOT / source).read_text()
        if not source.endswith(".md"):
            text = f"# {source}\n\n```\n{text}```\n"
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    here = page.file.src_uri
    source = SOURCES.get(here, f"docs/{here}")

    def on_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        there = PAGES.get(target, posixpath.relpath(target, "docs"))
        return posixpath.relpath(there, posixpath.dirname(here) or ".")

    return LINK.sub(on_site, markdown) if source.endswith(".md") else markdown
