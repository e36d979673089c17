"""What to forget, the measures of forgetting, and the controls that show that they can fail."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from pateraser_fl import InputError, Rows
from pateraser_fl.scoring import voters_for
from simulations import run
from simulations.compare import main
from simulations.experiment import compare as compare_in_python
from simulations.experiment.measures import equal_up_to_rounding
from simulations.experiment.records import Record, Records
from simulations.options.commands import CompareOptions
from simulations.report.document import Plot
from simulations.report.formats import amount, duration
from simulations.unlearning import METHODS
from tests.cohorts import small_cohort

HOSPITALS = {"cohort": {"sites": ["a", "b", "c"], "sizes": [700, 500, 500]}, "seeds": 1}
MODELS = ("untouched", "unlearned", "retrained")


def by_method(**keywords):
    return compare_in_python(**HOSPITALS | keywords).runs.set_index("method")


@pytest.mark.parametrize("plant", ["backdoor", "canary"])
def test_the_controls_behave(plant):
    runs = by_method(methods="exact,fedavg,continue,ignore", withdraw="c", plant=plant)
    planted = runs.plant_untouched - runs.plant_retrained
    assert (planted > runs.plant_noise.fillna(0)).all()
    kept = runs.plant_gap / planted
    assert (kept["exact"], kept["fedavg"], kept["ignore"]) == (0, 0, 1)
    assert kept["continue"] > 0.25
    assert runs.equals_retrain.tolist() == [True, True, False, False]
    assert runs.distance_closed[["exact", "ignore"]].tolist() == [1, 0]
    assert runs.communication_rounds["fedavg"] > runs.communication_rounds["continue"] > 0
    assert runs.erasure_bytes["exact"] == 0 < runs.erasure_seconds["exact"]


def test_the_measures_are_those_of_an_independent_calculation():
    def by_hand(original, unlearned, retrained, forget, retain, test):
        found = {}
        for name, model in zip(MODELS, (original, unlearned, retrained), strict=True):
            if model.is_linear:
                vote = KNeighborsClassifier(voters_for(len(retain)))
                vote.fit(model.transform(retain.features), retain.labels)
                chances = {"forget": vote.predict_proba(model.transform(forget.features))}
                chances["test"] = vote.predict_proba(model.transform(test.features))
            else:
                rows = {"forget": forget, "retain": retain, "test": test}
                chances = {
                    k: model.encoder.probabilities(model.standardise(v.features))
                    for k, v in rows.items()
                }
                loss = {
                    k: -np.log(chances[k][np.arange(len(v)), v.labels]) for k, v in rows.items()
                }
                found[f"membership_{name}"] = np.mean(loss["forget"] < loss["retain"].mean())
            both = Rows.join([forget, retain])
            count = voters_for(len(both))
            probe = KNeighborsClassifier(count).fit(model.transform(both.features), both.labels)
            own = (both.labels[probe.kneighbors()[1]] == both.labels[:, None]).sum(axis=1)
            found[f"probe_{name}"] = np.mean((own[both.sites == "c"] + 0.5) / (count + 1))
            for key, rows in (("forget", forget), ("test", test)):
                found[f"{key}_accuracy_{name}"] = np.mean(
                    chances[key].argmax(axis=1) == rows.labels
                )
                found[f"{key}_auroc_{name}"] = roc_auc_score(rows.labels, chances[key][:, 1])
        assert set(forget.sites) == {"c"} and "c" not in {*retain.sites, *test.sites}
        return found

    runs = by_method(methods="exact,puf", withdraw="c", measures={"mine": by_hand})
    for _, one in runs.iterrows():
        mine = one.filter(like="mine_").dropna()
        assert len(mine) >= 12
        assert [one[key.removeprefix("mine_")] for key in mine.index] == pytest.approx(
            mine.tolist()
        )


def test_a_condition_erases_its_training_patients_in_one_round_and_keeps_the_test_ones():
    def old(original, unlearned, retrained, forget, retain, test):
        return {"forget": len(forget), "young": (forget.features[:, 0] <= 75).sum()} | {
            name: (rows.features[:, 0] > 75).sum()
            for name, rows in (("retain", retain), ("test", test))
        }

    exact = by_method(methods="exact", erase_where="age > 75", measures=[old]).loc["exact"]
    assert (exact.erasure_rounds, exact.requests, exact.equals_retrain) == (
        1,
        exact.old_forget,
        True,
    )
    assert exact.old_young == exact.old_retain == 0 < exact.old_test
    assert 0 < exact.matching_accuracy_unlearned <= 1


@pytest.mark.slow
def test_shared_work_changes_no_figure_and_no_bill():
    names = ["continue", "pga", "puf"]
    together = by_method(methods=["fedavg", *names], withdraw="b")
    columns = [name for name in together if "seconds" not in name]
    for name in names[1:]:
        alone = by_method(methods=name, withdraw="b")
        assert alone.loc[name, columns].tolist() == together.loc[name, columns].tolist()
    assert together.retrain_seconds.nunique() == 1
    assert (
        together.train_seconds["puf"]
        == together.train_seconds["fedavg"]
        != together.train_seconds["pga"]
    )


def test_a_refusal_is_no_failure_and_rounding_is_not_a_no(data, capsys):
    assert (
        main(
            [*data, "--methods", "federaser,downdate,ignore", "--seeds", "1", "--erase-random", "2"]
        )
        == 0
    )
    printed = capsys.readouterr()
    assert re.search(r"^federaser +refused ", printed.out, re.M)
    assert re.search(r"^downdate .* up to rounding$", printed.out, re.M)
    assert re.search(r"^ignore .* no$", printed.out, re.M)
    assert "failed" not in printed.out + printed.err


def test_rounding_is_far_less_than_one_patient():
    model = (
        compare_in_python(**HOSPITALS, methods="exact", erase_random=0, test_share=0)
        .models()
        .original
    )
    assert equal_up_to_rounding(model, replace(model, matrix=-model.matrix * (1 + 1e-13)))
    assert not equal_up_to_rounding(model, replace(model, centre=model.centre * (1 + 1e-7)))


def test_the_membership_auc_tells_the_forgotten_from_the_held_out_by_their_loss():
    def by_hand(original, unlearned, retrained, forget, test):
        chances = [
            unlearned.encoder.probabilities(unlearned.standardise(rows.features))[
                np.arange(len(rows)), rows.labels
            ]
            for rows in (forget, test)
        ]
        return roc_auc_score([1] * len(forget) + [0] * len(test), np.concatenate(chances))

    runs = by_method(methods="fedavg", set={"rounds": 2}, erase_random=5, measures=[by_hand])
    assert runs.by_hand.tolist() == pytest.approx(runs.membership_auc_unlearned.tolist())


def test_a_method_that_diverges_fails_instead_of_passing_for_exact():
    puf = by_method(methods="puf", set={"rounds": 2, "patient_rate": 1e9}, erase_random=2).loc[
        "puf"
    ]
    assert puf.status == "failed" and "diverged" in puf.error


def test_no_interval_of_an_amount_goes_below_zero():
    names = ("distance_to_retrain", "erasure_seconds", "distance_closed")
    records = Records([Record({}, dict.fromkeys(names, value)) for value in (0.01, 0.5)])
    distance, seconds, closed = map(records.estimate, names)
    assert closed.low < distance.low == seconds.low == 0
    assert amount(seconds, duration) == "255.0 ms (0–3.37 s)"


def test_a_run_agrees_with_a_comparison_and_takes_a_measure_by_name(
    compare, as_json, data, write_module
):
    write_module(
        "lab",
        "def moved(original, unlearned, retrained):\n    return original.distance_to(unlearned)",
    )
    flags = [
        "--withdraw",
        "SOUTH",
        "--erase-random",
        2,
        "--plant",
        "canary",
        "--measure",
        "lab:moved",
    ]
    (compared,) = compare("--methods", "exact", *flags)["results"][0]["runs"]
    alone = as_json(run.main, *data, *flags)
    assert alone["equals_retrain"] and alone["model_sha256"] == compared["model_sha256"]
    assert alone["forgetting"].items() <= compared.items()
    assert compared["moved"] == compared["distance_original"] > 0


def test_bad_data_is_scored_clean_poisoned_and_unlearned(tmp_path):
    (scenario := tmp_path / "bad.toml").write_text(
        '[[event]]\nkind = "bad-data"\nfault = "flipped-labels"\nday = 1\nfound = 2\n'
        'site = "a"\nshare = 0.9\n'
    )
    result = compare_in_python(**HOSPITALS, methods="exact", scenario=scenario)
    (exact,) = result.runs.itertuples()
    assert (
        exact.event1_auroc_clean
        == exact.event1_auroc_unlearned
        > exact.event1_auroc_poisoned + 0.05
    )
    assert "Poisoned" in repr(result)


def test_the_figures_show_what_was_measured():
    result = compare_in_python(**HOSPITALS, methods="exact,puf", withdraw="c", plant="backdoor")
    plots = {block.name: block for block in result.report.blocks() if isinstance(block, Plot)}
    puf = result.json()["results"][1]["runs"][0]
    curve = plots["forgetting-by-round"].draw().axes[0].lines[0].get_ydata()
    assert curve.tolist() == pytest.approx([100 * value for value in puf["by_round"]["plant"]])
    assert len(curve) > 1 and puf["by_round"]["plant"][-1] == puf["plant_unlearned"]
    dot = plots["forgetting-and-cost"].draw().axes[0].containers[1].lines[0].get_xydata()[0]
    assert dot.tolist() == pytest.approx([puf["erasure_bytes"] / 1000, 100 * puf["mean_gap"]])


def test_all_stands_for_the_methods_that_are_not_named_beside_it():
    def spelt_out(methods):
        return [*CompareOptions.from_keywords(methods=methods).methods_for(small_cohort(20).schema)]

    assert spelt_out("all") == ["exact", *METHODS, "ignore"]
    assert spelt_out("puf,all")[:2] == ["puf", "exact"]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"withdraw": "d"}, "no site 'd'"),
        ({"withdraw": ["a", "b", "c"]}, "leave no training patient"),
        ({"erase_where": "agee > 3"}, "did you mean 'age'"),
        ({"erase_where": "age > 300"}, "matches no training patient"),
        ({"plant": "canary", "erase_random": 0}, "no rows to plant in"),
        ({"plant": "tree"}, "backdoor, canary"),
        ({"withdraw": "a", "scenario": "outage"}, 'kind "withdraw"'),
        ({"measures": "no_such_module:f"}, "Cannot import measure"),
        ({"measures": [lambda model: 0]}, "function of"),
    ],
)
def test_bad_input_is_refused_before_any_work(keywords, words):
    with pytest.raises(InputError, match=words):
        compare_in_python(**HOSPITALS | keywords)
