"""Blocks of runs as the workflow would plan them, for checks that train outside it."""

from typing import Any

from infocurve.config.load import load
from infocurve.pipeline.location import workflow_folder
from infocurve.pipeline.plan import Plan
from infocurve.training.loop.blocks import ClassifierBlock, StudentBlock

NAME = "standalone"


def plan_of(**experiment: Any) -> Plan:
    """`experiment` is a config entry, which may extend the paper's. It is planned under `NAME`."""
    return Plan(load(workflow_folder() / "config", {"scale": "paper", "experiments": {NAME: experiment}}))


def classifier_block(seeds: str = "0-0", noise: float | str = 0, /, **experiment: Any) -> ClassifierBlock:
    return plan_of(**experiment).classifier_block(NAME, str(noise), seeds)


def student_block(seeds: str = "0-0", /, **experiment: Any) -> StudentBlock:
    return plan_of(**experiment).student_block(NAME, seeds)
