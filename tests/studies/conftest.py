"""Made-up logs, in the pipeline's own schemas."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from infocurve.plane.chain import noise_matrix
from infocurve.plane.coordinates import coordinates
from infocurve.storage.schemas import CONFUSIONS, ENTROPIES, RUNS, STEPS, STUDENT_EIGENVALUES, TRAJECTORY
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.curvature.runs import summarise_runs
from infocurve.studies.experiments import EXPERIMENTS
from infocurve.studies.judging import claims_table
from infocurve.studies.plane.trajectories import flag_endings
from infocurve.studies.results import Results

SCHEMAS = {
    "experiments": EXPERIMENTS,
    "trajectories": TRAJECTORY,
    "confusions": CONFUSIONS,
    "steps": STEPS,
    "runs": RUNS,
    "eigenvalues": STUDENT_EIGENVALUES,
    "entropies": ENTROPIES,
}
EXAMPLES = 3000
CLAIM = {claim.name: claim for claim in CLAIMS}


class Logs:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.parts = {name: [] for name in SCHEMAS}
        self.settings = {}

    def classifier(
        self, family, path, noise=0.0, runs=8, name=None, train_loss=1.0, train_error=0.0, **setting
    ):
        """`path` holds P(ŷ | ỹ) at each step; or is a function that gives it for a run."""
        name = name or family
        for run in range(runs):
            rule = np.asarray(path(run) if callable(path) else path)
            classes = rule.shape[-1]
            # One noisy test set a run, as in the pipeline: counts by (ỹ, y), then by (step, ỹ, y, ŷ).
            labels = self.rng.multinomial(EXAMPLES // classes, noise_matrix(classes, noise))
            counts = self.rng.multinomial(labels, rule[:, :, None, :])
            noisy, clean = counts.sum(1), counts.sum(2)
            against_clean = coordinates(clean)
            keys = {"experiment": name, "noise": noise, "run": run}
            points = keys | coordinates(noisy)
            points |= {
                "step": np.arange(len(rule)),
                "h_pred_given_clean": against_clean["h_pred_given_label"],
                "h_clean_given_pred": against_clean["h_label_given_pred"],
                "error_clean": against_clean["error"],
                "fano_gap_clean": against_clean["fano_gap"],
                "noise_rate": 1 - np.trace(labels) / labels.sum(),
                "train_loss": train_loss,
                "train_error": train_error,
                "validation_error": points["error"] if setting.get("validation") else np.nan,
            }
            threshold = {name: setting.get("converged_below")}
            self.parts["trajectories"].append(flag_endings(pd.DataFrame(points), threshold))
            step, label, y_pred = cells = np.nonzero(noisy + clean)
            sparse = {"step": step, "label": label, "y_pred": y_pred}
            sparse |= {"count": noisy[cells], "count_clean": clean[cells]}
            self.parts["confusions"].append(pd.DataFrame(keys | sparse))
        self._describe(name, family, study="plane", classes=classes, test_size=labels.sum(), **setting)

    def student(self, family, curves, runs=8, name=None, noise=0.25, switch_step=None, **setting):
        """`curves(run)` gives `step`, and columns of the steps and entropies; `values` is (steps, ranks)."""
        name = name or family
        for run in range(runs):
            columns = {"experiment": name, "noise": noise, "run": run, "test_method": "array"}
            columns |= {"train_mse": 1.0, "teacher_mse": noise, "test_mse_clean": 1.0, **curves(run)}
            values = columns.pop("values", None)
            table = pd.DataFrame(columns)
            self.parts["steps"].append(table.reindex(columns=STEPS.names))
            switched = table.assign(switched=table.step >= (switch_step or np.inf))
            self.parts["runs"].append(summarise_runs(self.parts["steps"][-1], switched).to_pandas())
            self.parts["entropies"].append(table.reindex(columns=ENTROPIES.names))
            for rank, value in enumerate([] if values is None else values.T, 1):
                ranked = table.assign(rank=rank, value=value)
                self.parts["eigenvalues"].append(ranked.reindex(columns=STUDENT_EIGENVALUES.names))
        self._describe(name, family, study="curvature", noise_low=noise, **{"loss_scale": "mse"} | setting)

    def results(self):
        tables = {
            name: pd.concat(parts, ignore_index=True) if parts else SCHEMAS[name].empty_table().to_pandas()
            for name, parts in self.parts.items()
        }
        tables["experiments"] = pd.DataFrame(self.settings.values(), columns=EXPERIMENTS.names)
        return Results(tables)

    def rows(self, claim, **changes):
        """Without other readings, unless they are asked for."""
        changes.setdefault("readings", ())
        return claims_table(self.results(), [replace(CLAIM[claim], **changes)], None)

    def readings(self, claim):
        rows = self.rows(claim, readings=CLAIM[claim].readings, beside=None)
        return rows[rows.decides].set_index("reading").verdict

    def required(self, claim):
        return self.rows(claim, beside=None, variants={})

    def primary(self, claim):
        (row,) = self.required(claim).query("role == 'primary'").itertuples()
        return row

    def verdict(self, claim):
        return self.primary(claim).verdict

    def _describe(self, name, family, **setting):
        defaults = {"experiment": name, "family": family, "caveat": "", "validation": 0, "train_size": 50}
        self.settings[name] = defaults | {"settings": json.dumps(setting.get("config", {}))} | setting


@pytest.fixture
def logs():
    return Logs()
