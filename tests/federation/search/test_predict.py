"""Prediction over sites: equal to the pooled vote, from counts alone, and only where sites agree."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import InputError, ShardId, StoredFederation, TrainingError
from pateraser_fl.cli.main import main
from pateraser_fl.federation import client
from pateraser_fl.federation.messages import Header, pack, unpack
from pateraser_fl.federation.search import node, predict
from pateraser_fl.federation.search.predict import predict_rows
from pateraser_fl.prediction import predict_risks
from tests.cohorts import small_cohort, trained, with_follow_up
from tests.federation.search.test_similar_patients import opted_in

COHORT = small_cohort(900, sites=("east", "north", "south"))
QUERIES = small_cohort(7, seed=9).features


def assert_equals_pooled(found, federation, horizon=None):
    rows = federation.training_rows()
    rows = rows.take(np.isin(rows.sites, found.searched))
    pooled = predict_risks(federation.model, rows, QUERIES, federation.settings.schema, horizon)
    np.testing.assert_array_equal(found.counts, pooled.counts)
    np.testing.assert_array_equal(found.probabilities, pooled.probabilities)


@pytest.mark.parametrize(("answers", "horizon"), [(2**15, None), (9, None), (9, 3.0)])
def test_it_equals_the_risks_from_pooled_rows(answers, horizon, monkeypatch):
    monkeypatch.setattr(predict, "_ANSWERS_A_ROUND", answers)
    federation = opted_in(with_follow_up(COHORT) if horizon else COHORT)
    found = predict_rows(federation, QUERIES, horizon)
    assert len(found.searched) == 3
    assert_equals_pooled(found, federation, horizon)


def test_a_rare_categorys_vote_is_that_of_the_pooled_rows_too():
    cohort = small_cohort(3000, sites=("east", "north"))
    cohort.features[:, 3] = np.arange(3000) < 80
    cohort.labels[:80] = cohort.features[:80, 0] < 0
    cohort.labels[:60] = 1
    federation = opted_in(cohort)
    found = predict_rows(federation, cohort.features[70:90])
    rows = federation.training_rows()
    pooled = predict_risks(federation.model, rows, cohort.features[70:90], cohort.schema)
    assert 80 in found.votes.sum(axis=1)
    np.testing.assert_array_equal(found.probabilities, pooled.probabilities)


def test_only_sites_that_opted_in_are_sent_the_rows_and_they_answer_with_counts(monkeypatch):
    federation, replies = opted_in(COHORT, ["east", "south"]), []
    reply = Header.reply
    monkeypatch.setattr(
        Header,
        "reply",
        lambda own, sent, **records: (
            replies.append((own, sent, records)) or reply(own, sent, **records)
        ),
    )
    found = predict_rows(federation, QUERIES)
    assert (found.searched, found.not_opted_in) == (("east", "south"), ("north",))
    assert_equals_pooled(found, federation)
    asked = [one for one in replies if one[1].metadata.message_type != node.OPTED_IN]
    assert {own.shard.site for own, _, _ in asked} == {"east", "south"}
    for *_, records in asked:
        assert list(records) == list(records[node.COUNTS]) == [node.COUNTS]
        assert not (records[node.COUNTS][node.COUNTS].numpy() % 1).any()


def test_without_consent_there_is_no_prediction_even_if_the_coordinator_asks(monkeypatch):
    with pytest.raises(InputError, match="No site has opted in"):
        predict_rows(trained(COHORT), QUERIES)
    monkeypatch.setattr("pateraser_fl.federation.search.consent._agrees", lambda _: True)
    with pytest.raises(TrainingError, match="has not opted in"):
        predict_rows(trained(COHORT), QUERIES)


def test_a_patient_stops_voting_once_their_erasure_is_filed():
    federation = opted_in(COHORT)
    federation.file_erasure(*COHORT.ids[:10])
    assert (
        predict_rows(federation, QUERIES).stored[0].tolist()
        == np.bincount(COHORT.labels[10:]).tolist()
    )


def test_a_site_with_malformed_counts_is_named_and_left_out(monkeypatch):
    federation, count = opted_in(COHORT), node.HANDLERS[node.VOTERS]

    def miscount(site, *rest):
        counts = unpack(count(site, *rest)[node.COUNTS])[node.COUNTS]
        return {node.COUNTS: pack({node.COUNTS: counts - (site.name == "east")})}

    monkeypatch.setitem(client._HANDLERS, node.VOTERS, miscount)
    found = predict_rows(federation, QUERIES)
    assert list(found.failed) == [ShardId("east", 0)]
    assert (found.votes.sum(axis=1) >= 50).all()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    schema = replace(COHORT.schema, id_column="id", classes=("no", "@yes"))
    cohort = replace(COHORT, schema=schema, ids="=" + COHORT.ids)
    with StoredFederation.init(folder / "f", cohort) as federation:
        federation.opt_in(*federation.sites)
    new = pd.DataFrame(QUERIES, columns=schema.feature_names).assign(
        id=[f"+new{n}" for n in range(7)]
    )
    new.to_csv(folder / "new.csv", index=False)
    return folder


def run(capsys, study, command, *flags):
    status = main([command, str(study / "f"), "--data", str(study / "new.csv"), *map(str, flags)])
    return status, *capsys.readouterr()


def test_the_command_gives_each_rows_risk_and_keeps_text_as_text(study, capsys, tmp_path):
    lines = json.loads(run(capsys, study, "predict", "--json", "--out", tmp_path / "r.csv")[1])[
        "predictions"
    ]
    with StoredFederation.open(study / "f") as federation:
        expected = federation.predict(study / "new.csv").probabilities[:, 1]
    assert [one["risk"] for one in lines] == expected.tolist()
    written = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert [float(one["risk"]) for one in written] == expected.tolist()
    assert (written[0]["id"], written[0]["outcome"]) == ("'+new0", "'@yes")
    assert f"{expected[0]:.1%}" in run(capsys, study, "predict")[1]


def test_once_all_like_a_patient_are_erased_the_command_gives_a_reason_for_a_risk(tmp_path, capsys):
    cohort = replace(COHORT, schema=replace(COHORT.schema, id_column="id"))
    column = cohort.schema.feature_names[3]
    pd.DataFrame([[0.1, 50, 0, 0], [0.1, 50, 0, 1]], columns=cohort.schema.feature_names).assign(
        id=["plain", "marked"]
    ).to_csv(tmp_path / "new.csv", index=False)
    with StoredFederation.init(tmp_path / "f", cohort) as federation:
        federation.opt_in(*federation.sites)
        assert federation.predict(tmp_path / "new.csv").reasons == ["", ""]
        federation.erase(*cohort.ids[cohort.features[:, 3] == 1])
    printed = run(capsys, tmp_path, "predict", "--json", "--out", tmp_path / "r.csv")[1]
    plain, marked = json.loads(printed)["predictions"]
    reason = f"unlike the stored patients in {column}"
    assert 0 < plain["risk"] < 1 and plain["reason"] is None
    assert [marked[key] for key in ("risk", "low", "observed", "reason")] == [None] * 3 + [reason]
    _, written = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert (written["risk"], written["reason"]) == ("", reason)
    assert "no risk" in run(capsys, tmp_path, "predict")[1]


def test_with_a_time_the_command_gives_risks_by_a_horizon_within_follow_up(study, tmp_path, capsys):
    cohort = with_follow_up(replace(COHORT, schema=replace(COHORT.schema, id_column="id")))
    with StoredFederation.init(tmp_path / "f", cohort) as federation:
        federation.opt_in(*federation.sites)
    shutil.copy(study / "new.csv", tmp_path)
    early, late = (
        json.loads(run(capsys, tmp_path, "predict", "--json", "--horizon", years)[1])
        for years in (1, 4)
    )
    assert late["horizon"] == 4
    for first, last in zip(early["predictions"], late["predictions"], strict=True):
        assert first["risk"] < last["risk"] and last["low"] < last["risk"] < last["high"]
        assert last["events"] / last["voters"] <= last["observed"] < last["observed_high"]
    assert "Kaplan-Meier" in run(capsys, tmp_path, "predict")[1]
    for folder, horizon in ((tmp_path, cohort.times.max() * 1.001), (tmp_path, 0), (study, 1)):
        status, _, error = run(capsys, folder, "predict", "--horizon", horizon)
        assert status == 2 and "horizon" in error


def test_similar_gives_the_outcome_rate_and_a_csv(study, capsys, tmp_path):
    first = json.loads(run(capsys, study, "similar", "--json", "--out", tmp_path / "s.csv")[1])[
        "queries"
    ][0]
    events = sum(one["outcome"] == "@yes" for one in first["matches"])
    assert [(one["events"], one["rate"]) for one in first["outcome_rate"]] == [
        (events, events / 10)
    ]
    written = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert len(written) == 70
    assert [one["id"] for one in written[:10]] == [f"'{one['id']}" for one in first["matches"]]


@pytest.mark.parametrize(
    ("out", "why"), [("new.csv", "overwrite"), ("f/r.csv", "no erasure"), ("f", "a folder")]
)
def test_a_harmful_out_is_refused(study, capsys, out, why):
    status, _, error = run(capsys, study, "predict", "--out", study / out)
    assert status == 2 and why in error
