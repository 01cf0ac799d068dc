"""What a change reruns, read from the dry run's job list."""

import os
import random
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.dag
ROOT = Path(__file__).parents[2]


def test_nothing_reruns_after_a_fresh_checkout_whatever_the_files_times(rerun):
    rerun.write_code()
    shutil.rmtree(rerun.folder / ".snakemake")
    times = random.Random(0)
    for path in sorted(rerun.results.rglob("*")):
        os.utime(path, (0, times.uniform(1e9, 3e9)))
    assert not rerun.planned("report")[0]


def test_nothing_reruns_for_a_comment_a_docstring_or_where_a_job_runs(rerun):
    rerun.edit("src/infocurve/training/loop/driver.py", '"""A block of runs.', '# New.\n    """Runs.')
    assert not rerun.planned(device="auto", checkpoint_seconds=7, shards={"keep": False})[0]


def test_more_seeds_train_only_the_new_ones_and_the_partial_block(rerun):
    more = {"mnist_tanh": {"runs": 3}, "spirals_sigmoid": {"runs": 5}}
    assert rerun.planned(experiments=more)[1] == {
        "mnist_tanh/0/1-1",
        "mnist_tanh/0/2-2",
        "spirals_sigmoid/0/0-4",
    }
    # With blocks of three, the first was full.
    assert rerun.planned(experiments={"spirals_sigmoid": {"runs": 5}}, seeds_per_job=3)[1] == {
        "spirals_sigmoid/0/3-4"
    }


def test_a_change_to_one_experiment_reruns_only_that_one(rerun):
    rules, trained = rerun.planned("report", experiments={"spirals_tanh": {"training": {"rate": 0.05}}})
    assert trained == {"spirals_tanh/0/0-2", "spirals_tanh/0.2/0-2"}
    assert {rule: n for rule, n in rules.items() if rule.startswith("extract")} == {"extract_trajectory": 2}


def test_a_figure_or_a_table_trains_only_what_it_shows(new_checkout):
    rules, trained = new_checkout().planned("results/paper/figures/plane_fig3.png", scale="paper")
    assert {block.split("/")[0] for block in trained} == {"spirals_tanh", "mnist_relu"}
    assert rules["make_dataset"] == 2


def test_a_release_folders_weights_are_kept_and_a_copy_without_hidden_files_trains_nothing(rerun, finished):
    old, bare = (rerun.results / f"runs/spirals_tanh/{noise}/0-2/weights.parquet" for noise in (0, 0.2))
    shutil.rmtree(rerun.folder / "results/.store")
    for record in rerun.results.rglob(".*.json"):
        record.unlink()
    shutil.copy(earlier := ROOT / "tests/formats/classifier_v1/weights.parquet", old)
    printed = rerun.run(*(str(path.relative_to(rerun.folder)) for path in (old, bare)))
    (kept,) = rerun.folder.glob("results/superseded/*/test/runs/**/weights.parquet")
    assert kept.read_bytes() == earlier.read_bytes() and "are kept in results/superseded" in printed
    assert old.read_bytes() == (finished.results / old.relative_to(rerun.results)).read_bytes()
    assert (
        "Taken from the store"
        in (rerun.results / "logs/train_classifier/spirals_tanh/0.2/0-2.log").read_text()
    )


def test_a_change_to_a_figure_redraws_only_that_figure(rerun):
    rerun.edit("src/infocurve/studies/plane/bounds.py", '"lower right"', '"upper left"')
    assert rerun.planned()[0] == {"draw_figure": 1, "all_figures": 1}


def test_a_change_to_an_estimator_or_a_threshold_trains_nothing(rerun):
    rules, trained = rerun.planned(plane={"estimator": "grassberger"})
    assert rules["extract_trajectory"] and not trained
    rules, trained = rerun.planned(
        templates={"spirals": {"converged_below": 0.3}, "student": {"curvature": {"k": 6}}}
    )
    assert rules["aggregate_plane"] and rules["extract_student_curvature"] and not trained
    rerun.edit("src/infocurve/storage/schemas.py", '"count_clean"', '"clean_count"')
    rerun.edit("src/infocurve/studies/curvature/eigenvalues.py", "(-50, 200)", "(-50, 100)")
    rules, trained = rerun.planned()
    assert rules["extract_trajectory"] and rules["extract_student_curvature"] and not trained


def test_a_change_to_a_model_retrains_what_uses_it(rerun):
    rerun.edit("src/infocurve/models/convolutional.py", "padding=2", "padding=3")
    assert rerun.planned()[1] == {
        "mnist_relu/0/0-0",
        "mnist_relu/0.2/0-0",
        "mnist_tanh/0/0-0",
        "mnist_sigmoid/0/0-0",
    }


def test_a_change_to_the_loop_retrains_everything_but_makes_no_data(rerun):
    rerun.edit("src/infocurve/training/loop/driver.py", "step + 1, False", "1 + step, False")
    rules, trained = rerun.planned("report")
    assert len(trained) == len(list(rerun.results.rglob("weights.parquet")))
    assert not rules["make_dataset"] and not rules["write_shards"]


def test_a_result_that_was_swapped_or_has_no_record_is_made_again(rerun):
    runs = rerun.results / "runs"
    shutil.copy2(runs / "spirals_tanh/0/0-2/losses.parquet", runs / "spirals_tanh/0.2/0-2/losses.parquet")
    (runs / "mnist_tanh/0/0-0/.weights.parquet.json").unlink()
    assert rerun.planned()[1] == {"spirals_tanh/0.2/0-2", "mnist_tanh/0/0-0"}


def test_deleted_raw_logs_rerun_nothing_until_their_settings_change(rerun):
    for path in rerun.results.glob("runs/spirals_sigmoid/*/*/*.parquet"):
        path.unlink()
    assert not rerun.planned()[0]
    assert rerun.planned(experiments={"spirals_sigmoid": {"training": {"epochs": 4}}})[1] == {
        "spirals_sigmoid/0/0-2"
    }
