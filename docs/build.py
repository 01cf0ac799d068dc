"""Build the manual into site/, from these pages, the README and the changelog. `make docs` runs this."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PICTURE = re.compile(r"^!\[[^\n]*\]\(([^()\s]+)\)$", re.MULTILINE)


def gather(project: Path) -> None:
    """Lay a Zensical project out in an empty folder. Zensical reads no page from outside its docs/."""
    shutil.copy(ROOT / "zensical.toml", project)
    (project / "src").symlink_to(ROOT / "src")
    pages = project / "docs"
    shutil.copytree(ROOT / "docs", pages, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    for source, name in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text(encoding="utf-8")
        (pages / name).write_text(text.replace("](docs/", "]("), encoding="utf-8")
    for page in pages.rglob("*.md"):
        page.write_text(_with_linked_pictures(page.read_text(encoding="utf-8")), encoding="utf-8")


def _with_linked_pictures(page: str) -> str:
    """Return the page with each picture as a link to its file, which opens at full size, as on GitHub."""
    return _PICTURE.sub(r"[\g<0>](\1)", page)


def build(project: Path) -> int:
    """Build the project's site/, and return the exit status: not 0 if a link leads nowhere."""
    return subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=project).returncode


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        gather(project)
        if status := build(project):
            sys.exit(status)
        shutil.rmtree(ROOT / "site", ignore_errors=True)
        shutil.move(project / "site", ROOT / "site")
    print(f"Open {ROOT / 'site/index.html'}")


if __name__ == "__main__":
    main()
