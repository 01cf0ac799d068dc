"""Given labels and pretrained models, from a config to a figure and a usable classifier."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import infocurve

pytestmark = [pytest.mark.dag, pytest.mark.acceptance]


def test_a_label_file_is_checked_before_any_training_and_reruns_only_its_own_level(new_checkout):
    checkout, clean = new_checkout(), np.arange(90) % 3
    x = np.random.default_rng(0).normal(clean[:, None], size=(90, 4))
    np.savez(checkout.folder / "x.npz", x_train=x[:60], y_train=clean[:60], x_test=x[60:], y_test=clean[60:])
    plain = {"data": {"kind": "arrays", "path": "x.npz"}, "model": {"kind": "mlp", "hidden": [64, 64]}}
    plain |= {"noise": [0.2], "curvature": {"k": 1, "steps": 2}}
    given = plain | {"noise": [0.2, {"kind": "labels", "path": "y.csv", "column": "crowd"}]}
    config = {"select": ["other", "mine"], "experiments": {"other": plain, "mine": given}}

    def write_labels(wrong, rows=60):
        labels = (clean + (np.arange(90) < wrong)) % 3
        pd.DataFrame({"crowd": labels[:rows]}).to_csv(checkout.folder / "y.csv", index=False)

    write_labels(12, rows=59)
    assert "error: y.csv has 59 labels" in checkout.run("experiments", fails=True, **config)
    assert not list(checkout.results.rglob("losses.parquet"))

    write_labels(12)
    checkout.run("experiments", **config)
    for table in "plane/trajectories", "plane/transitions", "curvature/eigenvalues":
        rows = pd.read_parquet(checkout.results / f"experiments/mine/{table}.parquet")
        assert set(zip(rows.noise, rows.noise_kind, strict=True)) == {
            (0.2, "symmetric"),
            (0.2, "labels-y-crowd"),
        }
    claims = pd.read_parquet(checkout.results / "experiments/mine/claims.parquet").query("claim == 'P7'")
    assert set(claims.case) == {"mine, p = 0.2", "mine, labels-y-crowd noise, p = 0.2"}
    assert "A verdict needs 5 runs" in (checkout.results / "experiments/mine/claims.html").read_text()
    write_labels(15)
    assert checkout.planned("experiments", **config, workers=2)[1] == {"mine/labels-y-crowd/0-0"}


@pytest.mark.real_data
def test_resnet18_fine_tunes_and_the_loaded_model_repeats_the_log_from_raw_pictures(new_checkout, real_data):
    checkout, cifar = new_checkout(), np.load(real_data / "cifar10/train.npz")
    images, labels = cifar["x"], cifar["y"]
    for label, name in {0: "airplane", 6: "frog", 9: "truck"}.items():
        (folder := checkout.folder / "photos" / name).mkdir(parents=True)
        for row in np.flatnonzero(labels == label)[:80]:
            Image.fromarray(images[row]).save(folder / f"{row}.png")
    data = {"kind": "images", "path": "photos", "size": 32, "test_share": 0.25}
    model = {"kind": "pretrained", "name": "timm/resnet18.a1_in1k", "size": 64}
    training = {"epochs": 3, "batch_size": 30, "log_ratio": 20}
    tuned = {"data": data, "model": model, "training": training | {"augment": "RandomHorizontalFlip"}}
    frozen = {"data": data, "model": model | {"frozen": True}, "training": training | {"rate": 0.01}}
    runs = [checkout.results / "runs" / each for each in ("tuned/0/0-0", "frozen/0/0-1", "frozen/0.2/0-1")]
    checkout.run(
        *(str((run / "weights.parquet").relative_to(checkout.folder)) for run in runs),
        experiments={"tuned": tuned, "frozen": frozen | {"noise": [0, 0.2], "runs": 2}},
        workers=1,
    )
    (features,) = checkout.results.glob("datasets/features_*.npz")
    files = np.array(sorted(checkout.folder.glob("photos/*/*.png")))[np.load(features)["rows_test"]]
    for run in runs[:2]:
        log = pd.read_parquet(run / "predictions.parquet").query("run == 0 and step == step.max()")
        classifier = infocurve.load_model(run)
        assert classifier.predict(files) == [classifier.class_names[each] for each in log["y_pred"]]
        accuracy = np.mean(
            [name == file.parent.name for name, file in zip(classifier.predict(files), files, strict=True)]
        )
        print(run.parts[-3], accuracy)
        assert accuracy > 0.6


@pytest.mark.real_data
def test_the_study_judges_four_claims_for_each_loss_and_noise(new_checkout, real_data):
    checkout, folder = new_checkout(), real_data / "cifar10"
    assert "needs CIFAR-10N's labels" in checkout.run("noise_study", fails=True)
    files = {"labels": str(folder / "human_labels.csv"), "features": str(folder / "resnet18_features.npz")}
    checkout.run(
        "noise_study", noise_study=files, experiments={"noise_study": {"runs": 2, "training": {"epochs": 1}}}
    )
    claims = pd.read_parquet(checkout.results / "noise_study/claims.parquet").query("role == 'primary'")
    assert claims.groupby(["claim", "noise_kind", "recipe"]).ngroups == len(claims) == 4 * 2 * 3
    assert claims["noise"].unique() == pytest.approx([0.41], abs=0.01)
    assert (checkout.results / "noise_study/study.html").read_text().count("data:image/png") == 2
