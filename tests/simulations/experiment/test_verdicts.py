"""The verdicts, on controls whose right verdict is known, and the tables and plots that show them."""

import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from pateraser_fl import Settings
from simulations.attacks import suite
from simulations.attacks.membership import audit_membership
from simulations.experiment import compare
from simulations.experiment.records import Record, Records
from simulations.experiment.verdicts import judge, verdict_of
from simulations.hospitals import generate_cohort
from simulations.report.comparison.field import field_tables
from simulations.report.document import Plot, Table
from simulations.report.formats import plus_minus
from simulations.report.render import latex_tables
from simulations.unlearning.recovery import Continue

HOSPITALS = {"cohort": {"sites": ["a", "b", "c"], "sizes": [700, 500, 500]}, "seeds": 1}
BACKDOOR = HOSPITALS | {"withdraw": "c", "plant": "backdoor"}


@dataclass(frozen=True, kw_only=True)
class Scrambled(Continue):
    size: float = 1.0
    recovery: int = 0

    def forget(self, clients, weights, change):
        return self.size * clients.learner.initial(np.random.default_rng(1))


@dataclass(frozen=True, kw_only=True)
class Masking(Continue):
    """Moves the last class's proxy away, and leaves the encoder as it was."""

    shift: float = 10.0
    recovery: int = 0

    def forget(self, clients, weights, change):
        weights = weights.copy()
        clients.learner.proxies(weights)[-1] += self.shift
        return weights


def entries_of(result):
    return {entry["method"]: entry for entry in result.json()["results"]}


def tables_of(result):
    return [block for block in result.report.blocks() if isinstance(block, Table)]


def figure_of(result, name):
    plots = (block for block in result.report.blocks() if isinstance(block, Plot))
    return next(plot for plot in plots if plot.name == name).draw()


def records(untouched, gaps, noise=0.02, measure="plant", **more):
    """A run for each gap, whose retrainings score 0.1 on average."""
    shared = {"matches_retraining": False, "retrainings": 6, "forgotten_rows": 400} | more
    runs = []
    for gap in gaps:
        parts = {"untouched": untouched, "unlearned": 0.1 + gap, "gap": gap}
        parts |= {"reference": 0.1, "noise": noise}
        runs.append(Record({}, {f"{measure}_{key}": parts[key] for key in parts} | shared))
    return Records(runs)


@pytest.fixture(scope="module")
def controls():
    methods = {name: name for name in ("exact", "reseed", "continue", "ignore")}
    methods |= {
        "nothing": Continue(recovery=0),
        "random": Scrambled(),
        "zero": Scrambled(size=0.0),
    }
    return compare(**BACKDOOR, methods=methods)


def test_v1_a_retraining_from_other_weights_forgot_and_doing_nothing_did_not(controls):
    entries = entries_of(controls)
    assert not entries["reseed"]["equals_retrain"]
    assert entries["reseed"]["verdict"] == entries["exact"]["verdict"] == "forgot"
    assert entries["nothing"]["verdict"] == entries["continue"]["verdict"] == "did not forget"
    assert entries["ignore"]["verdict"] != "forgot"


def test_v2_random_weights_are_harmed_and_that_is_said_first(controls):
    assert entries_of(controls)["random"]["verdict"] == "harmed"
    assert controls.report.verdict.headline.startswith("Harmed: random and zero.")
    assert tables_of(controls)[0].rows[-1][1] == "harmed"


def test_v3_zero_weights_are_harmed_and_the_audit_blames_no_scaling(controls):
    assert entries_of(controls)["zero"]["verdict"] == "harmed"
    cohort = generate_cohort()
    settings = Settings(cohort.schema, Scrambled(size=0.0, rounds=1))
    audited = audit_membership(cohort, settings, patients=30, shadows=16)
    assert audited.verdict != "not forgotten"
    assert audited.groups["outliers"].erased.auc == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "telling"), [(10.0, "relearning"), (1000.0, "probe")])
def test_v4_masking_the_output_is_not_forgetting(shift, telling):
    digits = load_digits()
    frame = pd.DataFrame(digits.data).add_prefix("pixel").assign(digit=digits.target)
    methods = {"masking": Masking(shift=shift), "reseed": "reseed"}
    result = compare(
        frame, label="digit", sites=3, erase_where="digit = 9", methods=methods, seeds=2
    )
    masking, reseed = entries_of(result).values()
    assert masking["evidence"]["forget_accuracy"] == "forgot"
    assert masking["evidence"][telling] == "did not forget"
    assert (masking["verdict"], reseed["verdict"]) == ("did not forget", "forgot")


def test_ten_patients_with_nothing_planted_pass_no_approximate_method():
    result = compare(**HOSPITALS, methods="continue,puf,fedavg", batch=10, set={"rounds": 5})
    verdicts = [entry["verdict"] for entry in entries_of(result).values()]
    assert verdicts == ["inconclusive", "inconclusive", "forgot"]


def test_the_rival_is_scored_on_the_patients_of_the_test_column():
    result = compare(**BACKDOOR, methods="fedavg", set={"rounds": 3}, max_queries=37)
    (run,) = result.runs.itertuples()
    assert (run.same_cost_rounds, run.same_cost_accuracy) == (3, run.test_accuracy_retrained)


def test_v5_a_backdoor_that_did_not_take_is_inconclusive():
    assert verdict_of(records(0.112, [0, 0, 0], noise=0.001)) == "inconclusive"
    result = compare(**HOSPITALS, methods="continue,reseed", erase_random=2, plant="backdoor")
    assert {entry["verdict"] for entry in entries_of(result).values()} == {"inconclusive"}


@pytest.mark.slow
def test_v6_opposite_gaps_do_not_cancel_in_the_verdict_the_table_or_the_figure():
    assert verdict_of(records(0.9, [0.29, -0.29])) == "did not forget"
    result = compare(**BACKDOOR | {"seeds": 3}, methods="pga,continue", set={"rounds": 3})
    for record, gap in zip(
        result._entries.records, [0.29, -0.51, 0.28, 0.1, 0.1, 0.1], strict=True
    ):
        record.measures.update(plant_gap=gap, mean_gap=abs(gap))
    (table,) = field_tables(result._entries)
    assert [row[0] for row in table.rows] == ["Original", "Retrained", "continue", "pga"]
    assert table.rows[-1][-2].startswith("36.0 ± ")
    nearer, farther = figure_of(result, "forgetting-and-cost").axes[0].containers
    assert (nearer.get_label(), farther.get_label()) == ("continue", "pga")
    (((_, low), (_, high)),) = farther.lines[2][0].get_segments()
    interval = stats.ttest_1samp([29, 51, 28], 0).confidence_interval()
    assert (low, high) == pytest.approx(interval)


def test_v7_the_original_is_the_model_and_the_voters_from_before(table):
    columns = {"label": "outcome", "id": "patient", "site": "site"}
    result = compare(table, **columns, methods="ignore", seeds=1, erase_where="outcome = 1")
    (run,) = result.runs.itertuples()
    assert run.test_auroc_original == pytest.approx(run.before_auroc)
    assert run.test_auroc_original > 0.7 and run.test_auroc_untouched == 0.5


@pytest.mark.slow
def test_v8_a_column_of_the_audit_is_of_one_named_group(table, monkeypatch):
    monkeypatch.setattr(suite, "HEADLINE", suite.Effort(16, 5, ()))
    columns = {"label": "outcome", "id": "patient", "site": "site"}
    result = compare(table, **columns, methods="exact,ignore", seeds=1, audit=True)
    audits = {one.caption: one for one in tables_of(result) if "audit's" in one.caption}
    for group in ("typical patients", "outliers"):
        exact, ignore = audits[f"The audit's membership AUC on {group} (%)"].rows
        assert exact[1] == ignore[1] == ignore[2] != exact[2]


@pytest.mark.slow
def test_v9_every_point_of_a_sweep_is_named_and_shares_stay_in_range():
    sweep = {"unlearning_epochs": [1, 2], "patient_rate": [0.1, 0.2], "site_rate": [0.01, 0.02]}
    result = compare(**BACKDOOR | {"seeds": 2}, methods="pga", set={"rounds": 1}, sweep=sweep)
    (legend,) = figure_of(result, "forgetting-and-cost").legends
    names = {" ".join(text.get_text().split()) for text in legend.get_texts()}
    assert names == {entry.name() for entry in result._entries.entries} and len(names) == 8
    shares = result.summary[result.summary.measure.str.fullmatch("(plant|test_auroc)_unlearned")]
    assert shares.low.min() >= 0 and shares.high.max() <= 1
    wide = Records([Record({}, {"plant_original": value}) for value in (0.8, 0.9)])
    assert plus_minus(wide.estimate("plant_original")) == "85.00 (21.47–100.00)"


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (records(0.9, [0.05]), "forgot"),
        (records(0.9, [0.3]), "did not forget"),
        (records(0.9, [-0.1]), "did not forget"),  # lower is not better
        (records(0.9, [0.07], noise=0.0), "forgot"),
        (records(0.9, [0.35], noise=0.15), "inconclusive"),  # too noisy to show equivalence
        (records(0.9, [0.0], noise=0.3), "inconclusive"),
        (records(0.9, [0.0], noise=None, retrainings=1), "inconclusive"),
        (records(0.0, [0.0], noise=0.0), "inconclusive"),  # weaker than after retraining
        (records(0.0, [0.0], noise=0.0, measure="probe"), "forgot"),
        (records(0.3, [0.0], noise=0.0, measure="probe", forgotten_rows=10), "inconclusive"),
        (records(0.1, [0.0], matches_retraining=True), "forgot"),
        (records(0.1, [-0.1], measure="staying_auroc"), "harmed"),
        (records(0.0, [-0.1], measure="staying_auroc"), "inconclusive"),  # as poor before
        (Records([Record({})]), None),
    ],
)
def test_the_rule(runs, expected):
    assert verdict_of(runs) == expected


def test_a_gap_is_allowed_up_to_students_prediction_interval():
    reach = stats.t.ppf(0.995, 5) * 0.05 * np.sqrt(1 + 1 / 6)
    assert judge(records(0.9, [0.99 * reach], noise=0.05), "plant") == "forgot"
    assert judge(records(0.9, [1.01 * reach], noise=0.05), "plant") == "did not forget"


@pytest.mark.slow
def test_each_experiment_has_a_table_whose_paired_tests_are_corrected():
    result = compare(
        **HOSPITALS | {"seeds": 3},
        methods="fedavg,continue",
        set={"rounds": 2},
        batch=300,
        plant="backdoor",
        sweep={"erased": [200, 300]},
    )
    first, second, *_ = tables_of(result)
    assert first.caption.endswith("erased=200") and second.caption.endswith("erased=300")
    runs = result.runs.query("method == 'continue' and sweep_erased == 300")
    corrected = result.json()["results"][3]["p_values"]
    plain = {
        name: stats.ttest_rel(runs[f"{name}_unlearned"], runs[f"{name}_retrained"]).pvalue
        for name in corrected
    }
    assert min(corrected.values()) == pytest.approx(min(len(plain) * min(plain.values()), 1))
    stars = sum(cell.startswith("*") for row in second.rows for cell in row)
    assert stars == sum(value < 0.05 for value in corrected.values())
    gaps = runs[[f"{name}_gap" for name in corrected]].abs().sum(axis=1)
    assert runs.mean_gap.tolist() == pytest.approx((gaps / 5).tolist())


@pytest.mark.parametrize(("erased", "followed"), [(3, [1, 2, 3]), (35, [*range(2, 35, 2), 35])])
def test_the_measures_follow_a_sequence_of_requests(erased, followed, table):
    columns = {"label": "outcome", "id": "patient", "site": "site"}
    result = compare(table, **columns, methods="exact", seeds=1, erase_random=erased)
    (run,) = entries_of(result)["exact"]["runs"]
    steps = run["by_request"]
    assert steps.pop("request") == followed
    assert len(set(steps["test_auroc"])) > 1
    assert all(values[-1] == run[f"{name}_unlearned"] for name, values in steps.items())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_the_first_table_fits_a_column(controls, tmp_path):
    tables = latex_tables(controls.report)
    first = re.search(r"\\centering(.*?)\n.*?(\\begin\{tabular\}.*?\\end\{tabular\})", tables, re.S)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        r"\setlength{\textwidth}{7in}\begin{document}"
        rf"\sbox0{{{first[1]}{first[2]}}}\typeout{{natural \the\wd0, column \the\linewidth}}"
        f"\n{tables}\n\\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull \\hbox" not in done.stdout, done.stdout
    natural, column = re.search(r"natural ([\d.]+)pt, column ([\d.]+)pt", done.stdout).groups()
    assert 8 * float(column) / float(natural) >= 6  # the size of its type, once it is shrunk
