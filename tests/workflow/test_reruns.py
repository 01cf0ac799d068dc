"""What a change reruns, read from the dry run's job list."""

import pytest

pytestmark = pytest.mark.dag

MY_MODELS = """
import torch
from sizes import INPUTS

def build(classes):
    return torch.nn.Linear(INPUTS, classes)
"""


def test_nothing_reruns_after_a_fresh_checkout_of_the_same_code(rerun):
    rerun.write_code()
    assert not rerun.planned("report")[0]


def test_nothing_reruns_for_a_comment_a_docstring_or_where_a_job_runs(rerun):
    rerun.edit("src/infocurve/training/driver.py", '"""The one training loop."""', '"""A loop."""\n# New.')
    assert not rerun.planned(device="auto", checkpoint_seconds=7, shards={"keep": False})[0]


def test_more_seeds_train_only_the_new_ones_and_the_partial_block(rerun):
    more = {"mnist_tanh": {"runs": 3}, "spirals_relu": {"runs": 5}}
    assert rerun.planned(experiments=more)[1] == {
        "mnist_tanh/0/1-1",
        "mnist_tanh/0/2-2",
        "spirals_relu/0/0-4",
    }
    # With blocks of three, the first was full.
    assert rerun.planned(experiments={"spirals_relu": {"runs": 5}}, seeds_per_job=3)[1] == {
        "spirals_relu/0/3-4"
    }


def test_a_change_to_one_experiment_reruns_only_that_one(rerun):
    rules, trained = rerun.planned("report", experiments={"spirals_tanh": {"training": {"rate": 0.05}}})
    assert trained == {"spirals_tanh/0/0-2", "spirals_tanh/0.2/0-2"}
    assert {rule: n for rule, n in rules.items() if rule.startswith("extract")} == {"extract_trajectory": 2}


def test_a_change_to_a_figure_redraws_only_that_figure(rerun):
    rerun.edit("src/infocurve/studies/plane/gerber.py", '"lower right"', '"upper left"')
    assert rerun.planned()[0] == {"draw_figure": 1, "all_figures": 1}


def test_a_change_to_an_estimator_or_a_threshold_trains_nothing(rerun):
    rules, trained = rerun.planned(plane={"estimator": "grassberger"})
    assert rules["extract_trajectory"] and not trained
    rules, trained = rerun.planned(
        templates={"spirals": {"converged_below": 0.3}, "student": {"curvature": {"k": 6}}}
    )
    assert rules["aggregate_plane"] and rules["extract_student_curvature"] and not trained
    for module in "plane/estimators.py", "curvature/eigensolver.py", "logs/text.py", "logs/derived.py":
        rerun.edit(f"src/infocurve/{module}", '"""\n\n', '"""\n\nEDITED = True\n')
    rules, trained = rerun.planned()
    assert rules["extract_trajectory"] and rules["extract_student_curvature"] and not trained


def test_a_change_to_a_model_retrains_what_uses_it(rerun):
    rerun.edit("src/infocurve/models/lenet.py", "padding=2", "padding=3")
    assert rerun.planned()[1] == {
        "mnist_relu/0/0-0",
        "mnist_relu/0.2/0-0",
        "mnist_tanh/0/0-0",
        "mnist_sigmoid/0/0-0",
    }


def test_a_change_to_the_loop_retrains_everything_but_makes_no_data(rerun):
    rerun.edit("src/infocurve/training/driver.py", "start = 0", "start = 1")
    rules, trained = rerun.planned("report")
    assert len(trained) == len(list(rerun.results.rglob("weights.parquet")))
    assert not rules["make_dataset"] and not rules["write_shards"]


def test_a_users_model_retrains_when_it_or_what_it_imports_changes(new_checkout):
    checkout = new_checkout()
    (checkout.folder / "sizes.py").write_text("INPUTS = 2\n")
    (checkout.folder / "my_models.py").write_text(MY_MODELS)
    mine = {
        "extends": "spirals",
        "model": {"kind": "my_models:build"},
        "runs": 1,
        "curvature": {"k": 2, "steps": 2},
    }
    config = {"select": ["mine"], "experiments": {"mine": mine}}
    checkout.run(**config)
    assert {path.name for path in checkout.results.rglob("*.png")} == {"figure.png", "eigenvalues.png"}
    assert not checkout.planned("experiments", **config)[0]
    checkout.edit("sizes.py", "2", "1 + 1")
    assert checkout.planned("experiments", **config)[1] == {"mine/0/0-0"}
