import re

import pytest


@pytest.fixture
def lines(report):
    return (report / "claims.md").read_text(encoding="utf-8").splitlines()


def cells(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def test_the_tally_leaves_out_the_check_on_our_own_code(lines):
    assert lines[2].startswith("15 reproduced, 1 inconclusive, 1 not reproduced.")


def test_a_bar_in_a_claim_does_not_split_its_cell(lines):
    verdict, variant = (cells(line) for line in lines if line.startswith("| P2 "))
    assert verdict[:3] == ["P2", r"H(ŷ\|y) rises, then falls", "reproduced"]
    assert verdict[-3:] == ["0.25 [0.15, 0.35]", "< 0.5", "20"]
    assert variant[:3] == ["P2", "Glorot init", "not reproduced"]


def test_caveats_are_kept_as_text(lines):
    assert any(line.endswith(r"\<script>alert('猫')\</script> \| \$x_1\$") for line in lines)


def test_the_stopping_table_has_intervals_and_failures_to_fire(lines):
    board, rivals, _ = (cells(line) for line in lines if line.startswith("| noisy digits"))
    assert board == ["noisy digits", "no stopping", "1", "0", "0"]
    assert rivals[-2:] == ["5.0 [4.0, 6.0] (2 never fired)", "80.0 [70.0, 90.0]: rule better"]
