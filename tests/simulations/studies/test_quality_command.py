import json

import numpy as np
import pytest

from pateraser_fl.federation.federation import Federation
from pateraser_fl.settings import Settings
from simulations.baselines.references import Euclidean
from simulations.cohorts.datasets import DATA_VARIABLE, load_dataset
from simulations.cohorts.splits import Split
from simulations.experiment.grid import run_grid
from simulations.experiment.measures import score_federation
from simulations.quality import main
from simulations.studies.quality import Case, Check, quality_trials, u_shaped


@pytest.fixture(autouse=True)
def no_real_tables(monkeypatch):
    monkeypatch.delenv(DATA_VARIABLE, raising=False)


def measured(checks):
    records = run_grid(list(quality_trials(checks, None, 1)), "")
    return [check.result(records) for check in checks]


def test_the_json_holds_the_scores_of_a_separate_run_and_lists_the_missing_tables(capsys):
    assert main(["--only", "others", "--seeds", "1", "--quick", "--json"]) == 0
    printed = capsys.readouterr()
    result, cohort = json.loads(printed.out), load_dataset("hospitals").cohort
    federation = Federation.create(cohort, Settings(cohort.schema, test_share=0.2))
    federation.train()
    scores, (hospitals, cancer) = score_federation(federation, 1000), result["checks"]
    assert (hospitals["values"], hospitals["references"]) == (
        [scores.learned.auroc],
        [scores.euclidean.auroc],
    )
    assert (hospitals["queries"], len(cancer["values"])) == (1000, 6)
    assert hospitals["difference"]["mean"] == scores.learned.auroc - scores.euclidean.auroc
    assert not {"target", "met"} & hospitals.keys()
    assert result["skipped"] == ["four-hospitals", "kidney", "readmissions"]
    assert "--data-dir" in printed.err


def test_a_table_in_the_data_folder_is_measured_and_printed(tmp_path, capsys):
    rows = [
        f"{at},{value:.3f},{int(value > np.cos(3 * at))}"
        for at, value in enumerate(np.sin(np.arange(200)))
    ]
    (tmp_path / "kidney.csv").write_text("\n".join(["id,marker,classification", *rows]))
    assert main(["--only", "others", "--seeds", "1", "--quick", "--data-dir", str(tmp_path)]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("kidney"))
    assert "+0.00" in line  # with one column, every metric is Euclidean


@pytest.mark.parametrize(
    ("argv", "word"),
    [(["--only", "tabels"], "tables"), (["--only", "nca"], "heart"), (["--seeds", "0"], "1")],
)
def test_bad_input_is_one_sentence(argv, word, capsys):
    assert main(argv) == 2
    printed = capsys.readouterr()
    assert word in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_shuffled_labels_score_as_chance_does():
    (found,) = measured([Check("", Case("u-shaped", split=Split(3), shuffled=True))])
    assert found.values[0] == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_predicted_risks_are_set_beside_the_better_reference():
    case = Case("u-shaped", 2, measure="risks", max_queries=200)
    both, logistic = measured(
        [Check("", case, reference=one) for one in (("logistic", "boosting"), ("logistic",))]
    )
    assert both.references[0] > logistic.references[0] + 0.05  # a straight line misses a U


@pytest.mark.slow
def test_a_published_split_trains_on_one_part_and_scores_the_other(tmp_path, capsys):
    random = np.random.default_rng(0)
    markers = random.normal(size=(400, 2))
    times = random.exponential(np.exp(-markers[:, 0])).round(3)
    rows = [
        f"{first:.3f},{second:.3f},{min(time, 2)},{int(time < 2)},{'train' if at < 300 else 'test'}"
        for at, ((first, second), time) in enumerate(zip(markers, times, strict=True))
    ]
    (tmp_path / "rotterdam-gbsg.csv").write_text("\n".join(["a,b,time,event,split", *rows]))
    assert main(["--only", "survival", "--seeds", "1", "--json", "--data-dir", str(tmp_path)]) == 0
    for check in json.loads(capsys.readouterr().out)["checks"]:
        assert check["queries"] == 100
        assert check["values"][0] > check["references"][0] - 0.04 > 0.6


def test_the_highest_risks_are_set_beside_the_share_observed():
    case = Case("hospitals", measure="extremes")
    top, answered = measured(
        [Check("", case, ("observed",), "risk"), Check("", case, 1.0, "answered")]
    )
    assert top.values[0] == pytest.approx(top.references[0], abs=0.1) and top.values[0] > 0.8
    assert answered.values[0] > 0.99


def test_every_25th_readmission_is_read_with_the_categories_of_those_rows(tmp_path):
    rows = [
        f"{at},{at},{'AB'[at % 2] if at % 25 == 0 else 'C'},{('<30', 'NO', '>30')[at % 3]}"
        for at in range(2500)
    ]
    (tmp_path / "readmissions.csv").write_text(
        "\n".join(["encounter_id,patient_nbr,ward,readmitted", *rows])
    )
    (trial,) = quality_trials([Check("", Case("few-readmissions"))], tmp_path, 1)
    assert (trial.cohort.features.shape, trial.cohort.labels.sum()) == ((100, 2), 34)  # no ward C


def test_a_reference_is_euclidean_a_figure_or_another_method_on_the_same_split():
    case = Case("u-shaped", 2)
    other = Case("u-shaped", 2, method=Euclidean())
    plain, fixed, paired = measured([Check("", case, reference=one) for one in (None, 0.5, other)])
    assert plain.references == paired.references != plain.values
    assert fixed.references == [0.5]


def test_a_case_is_partitioned_as_it_says():
    cases = (Case("u-shaped", 1), Case("u-shaped", 40), Case("u-shaped", 1, Split(20, alpha=0.1)))
    assert len({one.values[0] for one in measured([Check("", case) for case in cases])}) == 3


def test_the_u_shaped_set_has_the_stated_log_odds():
    from sklearn.linear_model import LogisticRegression

    cohort = u_shaped(0, 20_000)
    terms = np.c_[np.square(cohort.features).sum(axis=1) / np.sqrt(20), cohort.features[:, :2]]
    assert LogisticRegression().fit(terms, cohort.labels).coef_[0] == pytest.approx(
        [2, 1.5, 0], abs=0.1
    )
