"""Each job's `params.spec`: plain JSON with everything that decides its output, and nothing else.

Snakemake reruns a job when its spec changes, and keys its cache by the spec. It looks neither at wildcards
nor at imported modules, so the seeds, the noise level and a hash of the code must all be in here.
"""

import hashlib
from pathlib import Path
from typing import Any

from infocurve.config.load import Config
from infocurve.config.schema import Images, Published
from infocurve.pipeline.fingerprint import fingerprint
from infocurve.pipeline.plan import Plan, seeds
from infocurve.studies import figures

Spec = dict[str, Any]

_SOURCES = {
    "spirals": "infocurve.data.spirals:spirals",
    "digits": "infocurve.data.digits:digits",
    "stamped": "infocurve.data.digits:stamped",
    "images": "infocurve.data.pictures:own_images",
    "table": "infocurve.data.table:table",
}
_FACTORIES = {
    "mlp": "infocurve.models.mlp:mlp",
    "lenet5": "infocurve.models.lenet:lenet5",
    "densenet": "infocurve.models.densenet:densenet",
}
FIGURES = {plot.name: plot for plot in figures.FIGURES}


class Specs:
    """A method for each rule, called with the job's wildcards."""

    def __init__(self, plan: Plan, published: Config, scripts: Path) -> None:
        self._plan, self._settings, self._scripts = plan, plan.settings, scripts
        self._experiments = {name: e.model_dump(mode="json") for name, e in plan.config.experiments.items()}
        self._published = {name: e.model_dump(mode="json") for name, e in published.experiments.items()}
        for name in plan.classifiers:  # a mistyped module is told before any job starts
            self.code("train_classifier", self._model(name)["factory"])

    def code(self, script: str, *references: str) -> Spec:
        return {"code": fingerprint(self._scripts / f"{script}.py", *references)}

    def download(self, wildcards: Any) -> Spec:
        return {"name": wildcards.name}

    def dataset(self, wildcards: Any) -> Spec:
        data = self._plan.datasets[wildcards.dataset]
        source = _SOURCES.get(data.kind, "infocurve.data.published:published")
        spec: Spec = {"source": source, "args": data.model_dump(mode="json", exclude={"kind", "path"})}
        if isinstance(data, Published):
            spec["args"]["name"] = data.kind
        if isinstance(data, Images):
            spec["args"]["path"] = str(data.path)
            # The cache knows inputs by their content alone, but where a picture lies is its label.
            spec["layout"] = _layout_digest(self._plan.raw_files[wildcards.dataset])
        return spec | self.code("make_dataset", source)

    def shards(self, wildcards: Any) -> Spec:
        teacher = self._experiments[self._settings.shards.experiment]["data"]
        teacher = {key: value for key, value in teacher.items() if key != "train"}
        return {"teacher": teacher, "run": int(wildcards.run), **self.code("write_shards")}

    def train_classifier(self, wildcards: Any) -> Spec:
        experiment, model = self._experiments[wildcards.experiment], self._model(wildcards.experiment)
        stacked = experiment["model"]["kind"] == "mlp"
        block = "infocurve.training." + ("ensemble:ensemble" if stacked else "single:Single")
        return {
            **_block(wildcards),
            "noise": float(wildcards.noise),
            "data": {key: value for key, value in experiment["data"].items() if key != "path"},
            "model": model,
            "block": block,
            "training": experiment["training"],
            "snapshots": experiment["curvature"]["steps"] if experiment["curvature"] else 1,
            **self.code("train_classifier", model["factory"], block),
        }

    def train_student(self, wildcards: Any) -> Spec:
        spec = self._student(wildcards)
        spec["model"] = {"factory": "infocurve.models.mlp:student", "args": spec["model"]}
        return spec | self.code("train_student", spec["model"]["factory"])

    def trajectory(self, wildcards: Any) -> Spec:
        return {
            **_block(wildcards),
            "estimator": self._settings.plane.estimator,
            **self.code("extract_trajectory"),
        }

    def array_error(self, wildcards: Any) -> Spec:
        return {**self._student(wildcards), "steps": None, **self.code("extract_test_error")}

    def exact_error(self, wildcards: Any) -> Spec:
        return self.array_error(wildcards) | {"steps": self._settings.shards.steps}

    def student_curvature(self, wildcards: Any) -> Spec:
        curvature = self._experiments[wildcards.experiment]["curvature"]
        return {**self._student(wildcards), "curvature": curvature, **self.code("extract_student_curvature")}

    def classifier_curvature(self, wildcards: Any) -> Spec:
        experiment, model = self._experiments[wildcards.experiment], self._model(wildcards.experiment)
        return {
            **_block(wildcards),
            "noise": float(wildcards.noise),
            "model": model,
            "validation": experiment["training"]["validation"],
            "curvature": experiment["curvature"],
            **self.code("extract_classifier_curvature", model["factory"]),
        }

    def experiments(self, wildcards: Any) -> Spec:
        entries = [
            {
                "name": name,
                "family": self._plan.config.family[name],
                "settings": self._experiments[name],
                "published": self._published.get(name),
            }
            for name in self._plan.members(wildcards.group)
        ]
        return {"experiments": entries, **self.code("describe_experiments")}

    def plane(self, wildcards: Any) -> Spec:
        members = self._plan.members(wildcards.group)
        thresholds = {name: self._experiments[name].get("converged_below") for name in members}
        return {"converged_below": thresholds, **self.code("aggregate_plane")}

    def curvature(self, wildcards: Any) -> Spec:
        return self.code("aggregate_curvature")

    def tables(self, wildcards: Any) -> Spec:
        return {"alpha": self._settings.plane.alpha, **self.code("write_tables")}

    def figure(self, wildcards: Any) -> Spec:
        return self._figure(FIGURES[wildcards.figure])

    def own_figure(self, wildcards: Any) -> Spec:
        if wildcards.figure == "eigenvalues":
            return self._figure(figures.OWN_EIGENVALUES)
        if wildcards.experiment in self._plan.students:
            return self._figure(figures.OWN_STUDENT)
        return self._figure(figures.OWN_PLANE)

    def _figure(self, plot: figures.Plot) -> Spec:
        table, draw = (f"{each.__module__}:{each.__name__}" for each in (plot.table, plot.draw))
        alpha = self._settings.plane.alpha
        return {"table": table, "draw": draw, "alpha": alpha, **self.code("draw_figure", table, draw)}

    def _model(self, experiment: str) -> Spec:
        arguments = dict(self._experiments[experiment]["model"])
        kind = arguments.pop("kind")
        return {"factory": _FACTORIES.get(kind, kind), "args": arguments.get("args", arguments)}

    def _student(self, wildcards: Any) -> Spec:
        experiment = self._experiments[wildcards.experiment]
        return _block(wildcards) | {section: experiment[section] for section in ("data", "model", "training")}


def _block(wildcards: Any) -> Spec:
    runs = seeds(wildcards.block)
    return {"experiment": wildcards.experiment, "runs": [runs.start, runs.stop]}


def _layout_digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file}:{file.stat().st_size}".encode())
    return digest.hexdigest()[:16]
