import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from scipy.stats import chisquare

from infocurve import InputError, audit
from infocurve.label_errors.sampling import Z, draw, estimate, id_keys, lower_bound
from infocurve.tables.write import write_csv


@pytest.fixture(scope="module")
def world(simulated):
    """An audit, and the true classes. Half of class 0 is called 1 by a rule that the model has learnt."""
    run = simulated(rate=0.1, classes=4, examples=4000)
    clean = np.where((run.clean == 1) & (np.arange(4000) % 2 == 0), 0, run.clean)
    return audit(run.labels, softmax(run.scores(4), 1)), clean, np.mean(run.labels != clean)


def answered(rows, clean):
    return rows.assign(correct_label=pd.Series(clean[rows["id"]], rows.index, object))


def interval(found):
    return found.rate_low, found.rate, found.rate_high


@given(st.integers(1, 300), st.integers(0, 99))
@settings(max_examples=30, derandomize=True, deadline=None)
def test_the_draws_take_every_example_once_and_a_smaller_sample_begins_a_larger(examples, seed):
    keys = id_keys(pd.Series(range(examples)))
    whole = draw(keys, examples, seed)
    assert sorted(whole) == list(range(examples))
    assert (draw(keys, examples // 2, seed) == whole[: examples // 2]).all()
    assert (draw(keys[::-1], examples, seed) == examples - 1 - whole).all()


@pytest.mark.parametrize("ids", [range(12), [f"{n}.png" for n in range(12)]])
def test_every_pair_of_examples_is_as_likely_to_come_first(ids):
    keys = id_keys(pd.Series(ids))
    pairs = np.bincount([draw(keys, 2, seed) @ [12, 1] for seed in range(3000)], minlength=144)
    assert chisquare(pairs[~np.eye(12, dtype=bool).ravel()]).pvalue > 0.01


def test_the_sample_depends_on_no_model_and_on_no_name(simulated):
    run, names = simulated(), np.array([*"edcba"])
    one = audit(run.labels, softmax(run.scores(4), 1))
    other = audit(names[run.labels], softmax(run.evidence, 1)[:, ::-1], classes=names[::-1])
    assert one.sample()["id"].equals(other.sample()["id"])
    assert one.sample(seed=5)["id"].equals(audit(run.clean, run.evidence).sample(seed=5)["id"])


@pytest.mark.parametrize("wrong", [1, 20, 100, 200])
def test_one_stratum_gives_wilsons_interval(wrong):
    share = (wrong - 0.5 * (wrong < 200)) / 200
    wilson = (share + Z**2 / 400 - Z * np.sqrt(share * (1 - share) / 200 + Z**2 / 160_000)) / (1 + Z**2 / 200)
    found = lower_bound(np.array([wrong / 200]), np.array([200]), np.array([10**9]))
    assert found == pytest.approx(wilson, abs=3e-4)


@pytest.mark.parametrize("size", [15, 50, 200])
@pytest.mark.parametrize(
    "chance", [lambda place: 0.3, lambda place: 0.02, lambda place: np.where(place < 0.2, 0.9, 0.03), np.sqrt]
)
def test_the_interval_covers_whatever_the_ranking_is_worth(chance, size):
    wrong = 1.0 * (np.random.default_rng(0).random(1000) < chance(np.linspace(0, 1, 1000)))
    keys, strata = id_keys(pd.Series(range(1000))), np.arange(1000) // 50
    samples = [draw(keys, size, seed) for seed in range(150)]
    found = [estimate(np.bincount(strata), strata[rows], wrong[rows]) for rows in samples]
    assert np.mean([each.low <= wrong.mean() <= each.high for each in found]) >= 0.92
    rates = [each.rate for each in found]
    assert size < 20 or abs(np.mean(rates) - wrong.mean()) < 3.5 * np.std(rates) / np.sqrt(150)


def test_checks_find_the_mistakes_that_the_run_has_learnt(world):
    found, clean, truth = world
    sample = found.sample(400)
    assert list(sample)[:6] == ["id", "label", "correct_label", "seed", "draw", "out_of"]
    assert sample["correct_label"].isna().all() and found.rate < truth - 0.07
    checked = found.checked(answered(sample, clean))
    assert checked.rate_low < truth < checked.rate_high < checked.rate_low + 0.08
    given = checked.labels["label"].to_numpy()
    actual = pd.crosstab(clean, given, normalize="index").to_numpy()
    assert np.abs(checked.transitions.to_numpy() - actual).max() < 0.08 < actual[0, 1] - 0.2
    rates, actual = checked.class_rates, pd.Series(given != clean).groupby(given).mean()
    assert ((rates.rate_low < actual) & (actual < rates.rate_high)).all() and rates.rate.idxmax() == 1
    unread = checked.suspects[~checked.suspects["id"].isin(sample["id"])]
    for count in 100, 1000:
        actual = (unread["label"] != clean[unread["id"]])[:count].sum()
        assert checked.expected_errors(count) == pytest.approx(actual, rel=0.2)


def test_chosen_rows_correct_their_labels_and_leave_the_estimate_alone(world):
    found, clean, truth = world
    sample, top = answered(found.sample(), clean), answered(found.suspects.head(150), clean)
    both = found.checked(pd.concat([top, sample]))
    assert interval(both) == interval(found.checked(sample)) == interval(found.checked(top).checked(sample))
    assert set(both.labels.query("source == 'checked'")["id"]) == {*top["id"], *sample["id"]}
    assert interval(found.checked(both.checks)) == interval(both)
    for alone in found.checked(top), found.checked(top, found.sample()):
        assert not alone.has_interval and alone.rate_low < truth and alone.rate_high > 0.9
    with pytest.raises(InputError, match="needs a checked sample"):
        alone.expected_errors(10)
    assert f"show {(top['label'] != top['correct_label']).sum()} to be wrong" in alone.summary()
    everything = found.checked(answered(found.suspects, clean))
    assert everything.has_interval and interval(everything) == pytest.approx([truth] * 3)
    assert interval(found.checked(answered(found.sample(10**6), clean))) == pytest.approx([truth] * 3)


def test_a_sample_may_be_left_off_and_taken_up_again(world):
    found, clean, truth = world
    whole = answered(found.sample(300), clean)
    part = found.checked(whole.assign(correct_label=whole["correct_label"][:110]))
    assert interval(part) == interval(found.checked(answered(found.sample(110), clean)))
    assert part.sample(300)["correct_label"].count() == 110
    assert interval(part.checked(whole[110:].sample(frac=1, random_state=0))) == interval(
        found.checked(whole)
    )
    more = part.checked(answered(found.sample(300, seed=1), clean))
    assert more.rate_low < truth < more.rate_high and np.ptp(interval(more)) < 0.6 * np.ptp(interval(part))


@pytest.mark.parametrize("way", ["?", "Can’t tell", None, "deleted"])
def test_passing_over_the_wrong_labels_widens_the_interval_and_hides_nothing(world, way):
    found, clean, truth = world
    sample = answered(found.sample(), clean)
    sure, hard = found.checked(sample), (sample["label"] == 1) & (sample["correct_label"] == 0)
    sample.loc[hard, "correct_label"] = way
    checked = found.checked(sample[~hard] if way == "deleted" else sample)
    assert checked.rate < truth - 0.05 and checked.rate_low < sure.rate_low and checked.rate_high > truth
    assert (checked.labels["source"][sample["id"][hard]] != "checked").all()


@pytest.mark.parametrize("way", ["?", "deleted"])
def test_passing_over_wrong_labels_widens_their_own_class_s_interval(world, way):
    found, clean, _ = world
    given = found.labels["label"]
    actual, covered = (given != clean).groupby(given).mean(), []
    for seed in range(8):
        sample = answered(found.sample(seed=seed), clean)
        hard = (sample["label"] != sample["correct_label"]) & (sample.index % 4 > 0)
        sample.loc[hard, "correct_label"] = way
        rates = found.checked(sample[~hard] if way == "deleted" else sample).class_rates
        covered += [*(rates["rate_low"] <= actual) & (actual <= rates["rate_high"])]
    assert np.mean(covered) >= 0.93


def retrained(checked):
    labels = checked.labels["corrected"].to_numpy()
    return audit(labels, 3 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(4000, 4))), labels


def test_labels_that_a_sample_corrected_are_measured_by_another(world):
    found, clean, _ = world
    covered = []
    for seed in range(15):
        first = answered(found.sample(200, seed), clean)
        again, labels = retrained(found.checked(first))
        again = again.checked(first)
        assert not again.has_interval and again.rate_high == 1 - 200 / 4000 and "new sample" in str(again)
        checked = again.checked(answered(again.sample(200, seed), clean))
        assert checked.rate_high - checked.rate_low < 0.12
        covered.append(checked.rate_low < np.mean(labels != clean) < checked.rate_high)
    assert sum(covered) >= 13
    assert interval(retrained(found.checked(first))[0].checked(checked.checks)) == interval(checked)


def test_corrected_labels_get_another_sample_even_without_the_earlier_checks(world):
    found, clean, _ = world
    first = answered(found.sample(), clean)
    again, _ = retrained(found.checked(first))
    assert again.sample()["id"].isin(first["id"]).mean() < 0.12


def test_answers_about_other_examples_are_refused(simulated):
    def sorted_by_class(seed, size=1000):
        random, clean = np.random.default_rng(seed), np.arange(1000) * 4 // size % 4
        labels = np.where(random.random(1000) < 0.1 * bool(seed), random.integers(4, size=1000), clean)
        return audit(labels, 3 * np.eye(4)[clean] + random.normal(size=(1000, 4))), clean

    for ours, theirs in (
        (sorted_by_class(1), sorted_by_class(2)),
        (sorted_by_class(0), sorted_by_class(0, 999)),
    ):
        sheet = answered(theirs[0].sample(), theirs[1])
        with pytest.raises(InputError, match="same_examples=True"):
            ours[0].checked(sheet)
        assert len(ours[0].checked(sheet, same_examples=True).checks) == 200


def test_a_suggestion_is_taken_only_where_the_checks_bear_it_out(world, simulated):
    found, clean, _ = world
    assert set(found.labels["source"]) == {"given"}
    taken = found.checked(answered(found.sample(), clean)).labels.query("source == 'suggested'")
    right, spoilt = ((taken[column] == clean[taken["id"]]).sum() for column in ("corrected", "label"))
    assert right > 200 and spoilt < right / 2
    run = simulated(rate=0, strength=2)
    hard = audit(run.labels, softmax(run.evidence, 1))
    checked = hard.checked(answered(hard.sample(), run.clean))
    assert (hard.suspects["score"] > 0).sum() > 50 and (checked.labels["corrected"] == run.clean).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": 4000}, "row 3: id is '4000'"),
        ({"id": None}, "row 3: id is empty"),
        ({"correct_label": "cow"}, "row 3: correct_label is 'cow', which is not a class"),
        ({"label": 7}, "row 3: label is '7'"),
        ({"draw": 2.5}, "row 3: draw is '2.5'"),
        ({"seed": None}, "row 3: seed is empty"),
        ({"draw": 1}, "row 3: draw is '1', but that draw has another id"),
    ],
)
def test_a_faulty_row_is_refused_by_its_number(world, change, cause):
    found, clean, _ = world
    sample = answered(found.sample(5), clean).astype(object)
    sample.loc[2, list(change)] = list(change.values())
    with pytest.raises(InputError, match=cause):
        found.checked(sample)


def test_a_sample_of_fewer_examples_does_not_measure_the_rate_of_all(simulated):
    run = simulated(rate=0.1, classes=4, examples=4000)
    scores = softmax(run.scores(4), 1)
    whole, part = audit(run.labels, scores), audit(run.labels[:1000], scores[:1000])
    sample = answered(part.sample(), run.clean)
    with pytest.raises(InputError, match="out_of is '1000', but this audit has 4,000 examples"):
        whole.checked(sample)
    corrected = whole.checked(sample, same_examples=True)
    assert len(corrected.checks) == 200 and not corrected.has_interval


def test_two_answers_that_disagree_are_refused(world):
    rows = pd.DataFrame({"id": [5, 6, 5, 5], "correct_label": [1, 1, "?", 2]})
    assert world[0].checked(rows[:3]).labels["corrected"][5] == 1
    with pytest.raises(InputError, match=r"id '5' has two answers: '1' in .*row 1, and '2' in .*row 4"):
        world[0].checked(rows)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.filterwarnings("ignore:.*too weak")
def test_awkward_ids_and_classes_come_back_from_a_file_as_they_were(simulated, tmp_path, suffix):
    run, names = simulated(examples=60), np.array(["NA", "=1+1", "?", "007", 'a,"b"'])
    ids = ["'quoted", "=cmd()", "1e5", "007", "7", " é ", "null", *(f"{n}-1" for n in range(53))]
    found = audit(pd.Series(names[run.labels], ids), softmax(run.scores(4), 1), classes=names)
    sample = found.sample()
    sample["correct_label"] = pd.Series(names[run.clean], ids)[sample["id"]].to_numpy()
    write_csv(sample, path := tmp_path / "checks.csv", ["id", "label", "correct_label"])
    cells = pd.read_csv(path, dtype=str, keep_default_na=False).sort_values("id")
    save = {"csv": cells.to_csv, "xlsx": cells.to_excel, "parquet": cells.to_parquet}
    save.get(suffix, lambda path: cells.to_csv(path, sep="\t"))(path.with_suffix(f".{suffix}"))
    labels = found.checked(path.with_suffix(f".{suffix}")).labels
    assert_frame_equal(labels, found.checked(sample).labels)
    assert labels.set_index("id")["corrected"][ids].tolist() == names[run.clean].tolist()


def test_the_later_answer_stands_in_whatever_order_they_are_given(world):
    first = world[0].checked(pd.DataFrame({"id": [5], "correct_label": [1]}))
    with pytest.warns(UserWarning, match="differs from other answers for 1 ids, such as '5'"):
        second = first.checked(pd.DataFrame({"id": [5], "correct_label": [2]}))
    for found in second, second.checked(first.checks), first.checked(second.checks):
        assert found.checks["correct_label"].tolist() == [2]


def test_no_answers_change_nothing(world):
    found = world[0]
    from_r = pd.DataFrame({"id": ["1.0"], "correct_label": "NA", "seed": "NA", "draw": "NA"})
    for nothing in from_r, found.checks, found.sample(), found.sample()[:0]:
        assert interval(found.checked(nothing)) == interval(found)


@pytest.mark.parametrize(("size", "confirmed"), [(40, 0), (200, 0), (200, 2)])
def test_a_sample_in_which_only_the_mistakes_are_answered_is_refused(world, size, confirmed):
    found, clean, _ = world
    sample = answered(found.sample(size), clean)
    right = sample.index[sample["label"] == sample["correct_label"]][confirmed:]
    emptied = sample.assign(correct_label=sample["correct_label"].drop(right))
    for sheet in emptied, sample.drop(right):
        with pytest.raises(InputError, match="Where a label is right, repeat it"):
            found.checked(sheet)
