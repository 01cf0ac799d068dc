"""Profiles as sites write them."""

import os
import re

import pytest
import yaml

from infocurve.pipeline.location import usable_processors

pytestmark = pytest.mark.dag
STUDENTS = "results/test/runs/teacher_student/0-2/losses.parquet"


def site(checkout, **profile):
    (checkout.folder / "site").mkdir()
    (checkout.folder / "site/config.yaml").write_text(yaml.safe_dump(profile))
    return ["--profile", "site"]


def test_a_storage_provider_is_refused_before_any_job(new_checkout, tmp_path):
    checkout = new_checkout()
    profile = {
        "default-storage-provider": "fs",
        "local-storage-prefix": str(tmp_path / "node"),
        "shared-fs-usage": ["persistence", "software-deployment", "sources", "source-cache"],
    }
    printed = checkout.run(STUDENTS, *site(checkout, **profile), fails=True)
    assert re.search("^error: .*default-storage-provider", printed, re.MULTILINE)
    assert "Traceback" not in printed and not list(tmp_path.rglob(STUDENTS))


def test_a_sites_limits_hold_and_only_jobs_on_a_gpu_ask_for_its_gres(new_checkout, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    answers = dict.fromkeys(["squeue", "sacct", "sacctmgr", "scancel", "scontrol"], "true")
    # Each job fails to be submitted, a moment after it has noted how many others are on their way.
    answers["sbatch"] = f"""case "$*" in *--version*) echo slurm 23.02.7; exit;; esac
        case "$*" in *--gres*) mkdir {tools}/gpu || touch {tools}/two; sleep 0.5; rmdir {tools}/gpu;; esac
        echo "$*" >> {tools}/calls; exit 1"""
    answers["sinfo"] = "echo 'main*'"
    for name, text in answers.items():
        (tools / name).write_text(f"#!/bin/sh\n{text}\n")
        (tools / name).chmod(0o755)
    checkout = new_checkout(PATH=f"{tools}{os.pathsep}{os.environ['PATH']}")
    profile = {
        "executor": "slurm",
        "jobs": 9,
        "keep-going": True,
        "resources": {"gpu": 1},
        "default-resources": {"slurm_partition": "small", "gpu_partition": "big", "gres": "'gpu:a100:1'"},
        "slurm-init-seconds-before-status-checks": 1,
        "seconds-between-status-checks": 1,
    }
    spirals = {"data": {"kind": "spirals", "train": 96, "test": 96}, "training": {"epochs": 1}, "runs": 1}
    wide = {"model": {"kind": "mlp", "hidden": [4096, 4096]}, "noise": [0, 0.2]}
    experiments = {"wide": spirals | wide | {"training": {"epochs": 100_000}}}
    targets = [f"results/test/runs/wide/{noise}/0-0/losses.parquet" for noise in (0, 0.2)]
    config = {"scale": "test", "device": "auto", "experiments": experiments}
    printed = checkout.snakemake(STUDENTS, *targets, *site(checkout, **profile), config=config, fails=True)

    calls = [line.partition("--wrap")[0] for line in (tools / "calls").read_text().splitlines()]
    asked = [
        re.findall(r"(?<=--comment )rule_train_[a-z]+|-p \w+|--gres\S+|--gpus\S+", call) for call in calls
    ]
    on_a_gpu = ["rule_train_classifier", "-p big", "--gres=gpu:a100:1"]
    assert sorted(asked) == [on_a_gpu, on_a_gpu, ["rule_train_student", "-p small"]], printed
    assert not (tools / "two").exists()


def test_a_profiles_limits_are_added_to_that_on_processors(new_checkout):
    checkout = new_checkout()
    target = "results/test/experiments/teacher_student/experiments.parquet"
    printed = checkout.run(target, *site(checkout, resources={"gpu": 4}))
    assert re.search(rf"Provided resources: gpu=\D*4\D*, cpus=\D*{usable_processors()}\b", printed)


def test_a_run_whose_reader_has_left_ends_with_its_own_status(new_checkout):
    checkout = new_checkout()
    (checkout.folder / "words.csv").write_text("text,label\n" + "some words,a\nother words,b\n" * 10)
    mine = {"data": {"kind": "table", "path": "words.csv", "label": "label"}, "model": {"kind": "mlp"}}
    config = {"scale": "test", "device": "cpu", "select": ["mine"], "experiments": {"mine": mine}}
    with checkout.start("experiments", "--cores", "1", config=config) as run:
        try:
            assert any("rule make_" in line for line in run.stdout)
            run.stdout.close()
            assert run.wait(120) == 1
        finally:
            run.kill()
    assert not list(checkout.folder.glob(".snakemake/locks/*"))
