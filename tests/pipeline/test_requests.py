from types import SimpleNamespace

from infocurve.config.load import load
from infocurve.pipeline.location import workflow_folder
from infocurve.pipeline.plan import Plan
from infocurve.pipeline.requests import Requests


def plan(**overrides):
    return Plan(load(workflow_folder() / "config", {"scale": "paper", **overrides}))


def test_requests_follow_the_jobs_size_and_grow_on_a_retry():
    requests = Requests(plan())
    small, large = (
        SimpleNamespace(experiment=name, block="0-0") for name in ("mnist_relu", "cifar100_densenet")
    )
    for request in requests.minutes, requests.megabytes:
        assert request(small, 1) < request(large, 1)
        assert request(large, 1) < request(large, 2) < request(large, 4) <= 4 * request(large, 1)


def test_tiny_nets_train_in_blocks_and_the_others_singly():
    def blocks(plan, name):
        return [path.split("/")[-2] for path in plan.block_files(f"experiments/{name}/", "trajectory")]

    assert blocks(plan(seeds_per_job=40), "spirals_relu") == ["0-39", "40-79", "80-99"]
    singly = [f"{run}-{run}" for run in range(100)]
    assert blocks(plan(), "mnist_tanh") == blocks(plan(seeds_per_job=1), "spirals_relu") == singly
