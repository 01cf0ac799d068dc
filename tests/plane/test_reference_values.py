"""The closed forms against values computed from the definitions at 40 digits."""

import json
from pathlib import Path

import pytest

from infocurve.plane.bounds import fano_inverse, gerber_bound
from infocurve.plane.chain import chain_coordinates, chain_peak, chain_slope, chain_time
from infocurve.plane.coordinates import coordinates, fano_bound

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
NAMES = ("h_pred", "h_pred_given_label", "h_label_given_pred", "mutual_information", "error", "fano_gap")


def cases(section):
    return pytest.mark.parametrize("case", REFERENCE[section])


def exactly(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


@cases("counts")
def test_coordinates(case):
    assert coordinates(case["counts"]) == exactly({name: case[name] for name in NAMES})


@cases("fano")
def test_fano_bound(case):
    assert fano_bound(case["error"], case["classes"]) == exactly(case["bound"])


@cases("fano_inverse")
def test_fano_inverse(case):
    assert fano_inverse(case["entropy"], case["classes"]) == exactly(case["error"])


@cases("chain")
def test_chain(case):
    point = chain_coordinates(chain_time(case["n"], case["alpha"]), case["classes"], case["noise"])
    assert point == exactly({name: case[name] for name in NAMES})


@cases("chain_slope")
def test_chain_slope(case):
    assert chain_slope(case["t"], case["classes"], case["noise"]) == exactly(case["slope"])


@cases("chain_peak")
def test_chain_peak(case):
    t = chain_peak(case["classes"], case["noise"])
    assert t == exactly(case["t"])
    assert chain_coordinates(t, case["classes"], case["noise"]) == exactly(
        {name: case[name] for name in NAMES}
    )


@cases("gerber")
def test_gerber_bound(case):
    assert gerber_bound(case["h_clean_given_pred"], case["h_noise"], case["classes"]) == exactly(
        case["bound"]
    )
