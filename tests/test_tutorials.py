"""Run every tutorial as a reader would, from top to bottom in an empty folder.

A page's `python` blocks share one interpreter, and each `bash` block has a shell of its own. A block whose
fence reads like ```yaml title="mine.yaml" is saved under that name. Other blocks are only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGES = sorted((Path(__file__).parents[1] / "docs/tutorials").glob("*.md"))
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def statements(page):
    for language, title, code in BLOCK.findall(page):
        if title:
            yield f"__import__('pathlib').Path({title!r}).write_text({code!r}, encoding='utf-8')"
        elif language == "python":
            yield code
        elif language == "bash":
            yield f"__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)"


def follow(page, folder):
    script = folder / "tutorial.py"
    script.write_text("\n".join(statements(page)), encoding="utf-8")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )


# These download a pretrained model, import a framework, or train for long.
SLOW = {"huggingface", "lightning", "noise", "edge_of_stability"}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.acceptance] * (page.stem in SLOW))
        for page in PAGES
    ],
)
def test_the_tutorial_runs(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    assert list(statements(text))
    result = follow(text, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_blocks_run_in_order_and_a_failure_shows(tmp_path):
    page = '```text title="a"\nsaved\n```\n```bash\ncat a\nfalse\n```\n```python\nprint("never")\n```'
    result = follow(page, tmp_path)
    assert (result.returncode, result.stdout) == (1, "saved\n")
