"""Sphinx's settings. The site's root is the repository's, so a relative link works there as it does in Markdown."""

import re
import shutil
from pathlib import Path

import shuffleformer

project, release = "ShuffleFormer", shuffleformer.__version__
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "C*.md", "docs/**.md", "src/shuffleformer/models/weights/README.md"]
exclude_patterns = [".*", "build", "runs", "tutorial"]  # or they would be searched
myst_heading_anchors = 3
smartquotes = False  # or -- would become a dash

html_theme, html_title = "furo", f"{project} {release}"
html_static_path, html_css_files = ["static"], ["tables.css"]
html_use_index = html_copy_source = html_show_copyright = False


def add_contents(_app, name, source):
    """The sidebar has the pages of the README's last section, in its order."""
    if name == root_doc:
        pages = dict.fromkeys(re.findall(r"\]\(([^)#]+)\.md\)", source[0].rpartition("\n## ")[2]))
        source[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
