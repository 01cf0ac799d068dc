import re
from pathlib import Path

import pytest

from infocurve.report.markdown import refilled

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lines(report):
    return (report / "claims.md").read_text(encoding="utf-8").splitlines()


def cells(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def test_the_tally_leaves_out_the_check_on_our_own_code(lines):
    # C4's test is too weak, but its readings on other runs pass.
    assert lines[2] == (
        "**Reproduced: 13, not reproduced: 1, depends on the reading: 2, inconclusive: 1.**"
        " By the primary reading alone: 14 reproduced, 2 inconclusive and 1 not reproduced."
    )


def test_a_bar_in_a_claim_does_not_split_its_cell(lines):
    verdict, trials = (cells(line) for line in lines if line.startswith("| P2 "))
    assert verdict[:3] == ["P2", r"H(ŷ\|y) rises, then falls", "reproduced"]
    assert verdict[-3:] == ["0.25 [0.15, 0.35]", "< 0.5", "20"]
    assert trials == ["P2", "200", "95%", "2%"]


def test_the_grid_has_a_row_for_each_reading(lines):
    header = next(cells(line) for line in lines if line.startswith("| Reading"))
    (glorot,) = (cells(line) for line in lines if line.startswith("| Glorot"))
    assert dict(zip(header, glorot, strict=True)).items() >= {"P7": "✓", "P8": "?", "P9": "✗"}.items()


@pytest.mark.parametrize("name", ["README.md", "docs/results.md"])
def test_the_manual_shows_the_stored_verdicts(name):
    page = (ROOT / name).read_text(encoding="utf-8")
    emptied = re.sub(r"(<!-- \w+ \w+ -->\n).*?(<!-- end -->)", r"\1\2", page, flags=re.DOTALL)
    assert emptied != refilled(emptied, ROOT / "docs/results") == page


def test_caveats_are_kept_as_text(lines):
    assert any(line.endswith(r"\<script>alert('猫')\</script> \| \$x_1\$") for line in lines)


def test_the_stopping_table_has_intervals_and_failures_to_fire(lines):
    board, rivals, _ = (cells(line) for line in lines if line.startswith("| noisy digits"))
    assert board == ["noisy digits", "no stopping", "1", "0", "0"]
    assert rivals[-2:] == ["5.0 [4.0, 6.0] (2 never fired)", "80.0 [70.0, 90.0]: rule better"]
