from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, jacrev
from torch.testing import assert_close

from infocurve.curvature.stacked import stacked_fisher_values, stacked_spectra

STUDENT, SMALL = (25, 20, 12, 7, 1), (6, 5, 4, 3, 1)


def problem(sizes, runs=3, examples=50):
    torch.manual_seed(0)
    weights = torch.empty(runs, sum((i + 1) * o for i, o in pairwise(sizes))).uniform_(-0.8, 0.8)
    return (
        weights,
        torch.randint(2, (runs, examples, sizes[0]), dtype=torch.uint8),
        torch.randn(runs, examples),
    )


def dense_values(weights, inputs, targets, sizes, sigmoid_layers, matrix="hessian"):
    """Every eigenvalue of each run, largest first, by autograd through `torch.nn` in float64."""
    net = nn.Sequential()
    for depth, shape in enumerate(pairwise(sizes)):
        net.extend([nn.Linear(*shape), nn.Sigmoid() if depth < sigmoid_layers else nn.Identity()])
    named = dict(net.named_parameters())

    def outputs(flat, x):
        parts = zip(named.items(), flat.split([p.numel() for p in named.values()]), strict=True)
        return functional_call(net, {name: part.view_as(p) for (name, p), part in parts}, x)[:, 0]

    def one(flat, x, y):
        if matrix == "hessian":
            return jacrev(grad(lambda flat: nn.functional.mse_loss(outputs(flat, x), y)))(flat)
        jacobian = jacrev(outputs)(flat, x)
        return 2 / len(x) * jacobian.T @ jacobian

    runs = zip(weights.double(), inputs.double(), targets.double(), strict=True)
    return torch.linalg.eigvalsh(torch.stack([one(*run) for run in runs])).flip(1)


def assert_near(found, expected):
    assert found.converged.all()
    assert ((found.values - expected).abs() <= 1e-4 * expected[:, :1].abs()).all()


@pytest.mark.parametrize("matrix", ["hessian", "fisher"])
def test_the_students_top_five_match_the_dense_matrix_cold_and_warm(matrix):
    weights, *data = problem(STUDENT, runs=2)
    earlier = stacked_spectra(weights + 0.02 * torch.randn_like(weights), *data, STUDENT, 2, matrix=matrix)
    expected = dense_values(weights, *data, STUDENT, 2, matrix)[:, :5]
    for start in (None, earlier):
        assert_near(stacked_spectra(weights, *data, STUDENT, 2, matrix=matrix, start=start), expected)


@pytest.mark.parametrize(
    ("sizes", "sigmoid_layers"), [(SMALL, 0), (SMALL, 2), (SMALL, 4), ((9, 1), 0), ((5, 3, 1), 1)]
)
def test_any_depth_ordered_by_magnitude(sizes, sigmoid_layers):
    weights, *data = problem(sizes)
    values = dense_values(weights, *data, sizes, sigmoid_layers)
    found = stacked_spectra(weights.double(), *data, sizes, sigmoid_layers, order="magnitude", tolerance=1e-9)
    assert_close(found.values, values.gather(1, values.abs().topk(5).indices))


def test_small_eigenvalues_above_a_threshold_are_accurate_relative_to_themselves():
    weights, *data = problem(STUDENT)
    above = torch.tensor([0.02, 0.3, 1e3])
    found = stacked_spectra(weights, *data, STUDENT, 2, above=above)
    values = dense_values(weights, *data, STUDENT, 2)
    expected = values.where((values > above[:, None]) | (torch.arange(871) < 5), torch.nan)
    pairs = expected.isfinite().sum(dim=1).max()
    assert pairs > 25 and found.converged.all()
    assert_close(found.values.double(), expected[:, :pairs], rtol=1e-3, atol=0, equal_nan=True)


@pytest.mark.parametrize("above", [None, torch.full((3,), 0.1)])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_a_diverged_run_is_nan_and_harms_no_neighbour(bad, above):
    weights, inputs, targets = problem(SMALL)
    healthy = stacked_spectra(weights, inputs, targets, SMALL, 2, above=above)
    broken = weights.clone()
    broken[1, 0 if bad != 1e30 else slice(None)] = bad
    found = stacked_spectra(broken, inputs, targets, SMALL, 2, above=above, start=healthy)
    assert found.converged.tolist() == [True, False, True] and found.values[1].isnan().all()
    assert_close(found.values[::2, :5], healthy.values[::2, :5], rtol=1e-3, atol=0)
    recovered = stacked_spectra(weights, inputs, targets, SMALL, 2, above=above, start=found)
    assert_close(recovered.values, healthy.values, rtol=1e-3, atol=0, equal_nan=True)


def test_the_gram_matrix_gives_the_fisher_matrixs_leading_eigenvalues():
    weights, inputs, targets = problem(SMALL, examples=12)
    expected = dense_values(weights, inputs, targets, SMALL, 2, "fisher")[:, :12]
    weights[1, 0], expected[1] = torch.inf, torch.nan
    assert_close(
        stacked_fisher_values(weights, inputs, SMALL, 2), expected, rtol=1e-9, atol=1e-12, equal_nan=True
    )


def test_every_tensor_is_made_on_the_device_of_the_weights():
    weights, *data = problem(SMALL)
    above = torch.full((3,), 0.01)
    expected = stacked_spectra(weights, *data, SMALL, 2, above=above).values
    # A tensor made without naming a device would land on this one, where it has no values.
    with torch.device("meta"):
        found = stacked_spectra(weights, *data, SMALL, 2, above=above).values
    assert_close(found, expected, equal_nan=True)
