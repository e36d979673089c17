"""The attacks on the mask: they must succeed without it, and a watcher must gain little with it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import ReadOptions, Schema, frame_cohort
from pateraser_fl.methods.curves import Curves
from pateraser_fl.methods.exact import Exact
from pateraser_fl.settings import Settings
from simulations import audit
from simulations.attacks.one_shard import audit_mask
from simulations.attacks.suite import Audit
from simulations.attacks.wiener import smooth
from simulations.options.shared import SERIAL
from simulations.report.audit.findings import findings, unchecked


def cohort_of(n_classes, patients=2400):
    """Two numbers, seven common 0/1 columns and a rare one."""
    random = np.random.default_rng(0)
    labels = random.integers(n_classes, size=patients)
    numbers = random.normal(labels[:, None] / 2, size=(patients, 2))
    flags = random.random((patients, 8)) < [0.03, *[0.4] * 7]
    table = pd.DataFrame(np.column_stack([numbers, flags]), columns=list("abcdefghij"))
    return frame_cohort(table.assign(ill=labels), ReadOptions(label="ill")).cohort


def attacked(method, n_classes=2, erasures=100):
    cohort = cohort_of(n_classes)
    settings = Settings(cohort.schema, method, simulated=True).with_sites(cohort)
    return audit_mask(cohort, settings, 500, erasures, 1, {}, SERIAL)


def mask_unchecked(result):
    lines = unchecked(Audit(None, result), Settings(Schema.of_numbers("a", "01")))
    return [line for line in lines if "under the mask" in line]


def means(result, side):
    return {(one.case, one.secret): getattr(one, side).figure.mean for one in result.answers}


@pytest.fixture(scope="module")
def default():
    return attacked(Exact(), erasures=150)


def test_the_filter_is_the_best_linear_estimate_from_all_other_changes():
    random = np.random.default_rng(0)
    changes, drift = random.normal(size=(30, 1)), random.uniform(0.01, 1, (30, 1))
    differenced_noise = 2 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    precision = np.linalg.inv(np.diag(drift[:, 0]) + 4 * differenced_noise)
    estimates, variances = smooth(changes, drift, 4.0)
    np.testing.assert_allclose(estimates, precision @ changes / precision.diagonal()[:, None])
    np.testing.assert_allclose(variances, 1 / precision.diagonal()[:, None] - drift)


def test_without_the_mask_every_attack_succeeds(default):
    assert all(one.succeeds(one.unmasked) for one in default.answers) and not mask_unchecked(
        default
    )
    bare = means(default, "unmasked")
    for case in ("server", "outliers", "lone_patient", "adds_and_erases"):
        assert bare[case, "values"] > 0.4
    assert bare["server", "outcome"] > 0.4
    assert (
        min(bare["server", "who"], bare["outsider", "who"], bare["rare_category", "category"]) > 0.9
    )


def test_the_mask_leaves_a_watcher_little_and_a_party_that_adds_and_erases_more(default):
    masked = means(default, "masked")
    assert max(masked[case, "values"] for case in ("server", "outsider", "lone_patient")) < 0.06
    assert masked["outsider", "who"] < 0.7
    assert masked["adds_and_erases", "values"] > masked["server", "values"] + 0.1


@pytest.mark.slow
def test_smoothing_is_the_attack_that_sees_through_a_thin_mask():
    values, _, who, *_ = attacked(Exact(mask=0.3)).answers
    assert values.masked.attack == "smoothing" and values.masked.figure.low > 0.05
    assert who.masked.figure.mean > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("method", "n_classes"), [(Curves(mask=0), 2), (Exact(mask=0), 3)])
def test_the_attacks_read_curves_and_more_classes(method, n_classes):
    bare = means(attacked(method, n_classes, erasures=50), "unmasked")
    assert (
        min(bare["server", "values"], bare["lone_patient", "values"], bare["server", "outcome"])
        > 0.35
    )
    assert bare["server", "who"] > 0.95 and bare["outsider", "who"] > 0.8


def test_an_attack_that_also_fails_without_the_mask_checks_nothing(default):
    first, *others = default.answers
    failed = replace(first.masked, figure=replace(first.masked.figure, low=-0.01))
    blind = replace(default, answers=(replace(first, masked=failed, unmasked=failed), *others))
    assert mask_unchecked(blind) == [
        "Unchecked under the mask, with no clear success at mask=0: server, values."
    ]


def test_a_shard_that_gives_no_model_is_not_attacked():
    silent = attacked(Exact(min_patients=1000))
    (line,) = mask_unchecked(silent)
    assert line.startswith("Not attacked") and len(line.split(";")) == len(silent.answers)
    assert findings(Audit(None, silent))[0].result == "not attacked"


def test_one_command_gives_the_table_in_the_terminal_the_json_and_the_page(tmp_path, capsys):
    flags = ["--only-mask", "--shard-patients", "60", "--erasures", "20", "--seeds", "2"]
    data = tmp_path / "patients.csv"
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(300, 3)), random.integers(2, size=300)])
    np.savetxt(data, rows, "%g", ",", header="a,b,c,ill", comments="")
    assert (
        audit.main(["--data", str(data), "--label", "ill", *flags, "--out", str(tmp_path / "out")])
        == 0
    )
    result = json.loads((tmp_path / "out" / "results.json").read_text())
    answers = {(one["case"], one["secret"]): one for one in result["mask"]["answers"]}
    assert (
        "forgetting" not in result and answers["server", "values"]["unmasked"]["figure"]["n"] == 2
    )
    assert answers["rare_category", "category"]["masked"] is None
    for text in (
        " ".join(capsys.readouterr().out.split()),
        (tmp_path / "out" / "report.html").read_text(),
    ):
        assert "a party that only watches" in text and "server that adds and erases" in text
        assert result["unchecked"][0] in text and "Not attacked under the mask" in text
