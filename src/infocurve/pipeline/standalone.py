"""A job's spec outside the workflow, for tests and benchmarks that run the very code the workflow runs."""

from types import SimpleNamespace
from typing import Any

from infocurve.config.load import load
from infocurve.pipeline.location import workflow_folder
from infocurve.pipeline.plan import Plan
from infocurve.pipeline.specs import Spec, Specs


def standalone_spec(rule: str, block: str = "0-0", noise: float = 0, /, **experiment: Any) -> Spec:
    """`rule` names a method of `Specs`; `experiment` is a config entry, which may extend the paper's."""
    root = workflow_folder()
    config = load(root / "config", {"scale": "paper", "experiments": {"standalone": experiment}})
    specs = Specs(Plan(config), config, root / "workflow/scripts")
    spec: Spec = getattr(specs, rule)(SimpleNamespace(experiment="standalone", noise=noise, block=block))
    return spec
