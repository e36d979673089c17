"""What each event and policy does."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from pateraser_fl import Exact, Federation, InputError, Settings, TrainingError
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.errors import UnsupportedError
from pateraser_fl.federation.runtimes.in_process import InProcessGrid
from pateraser_fl.federation.runtimes.ray_runtime import RayRuntime
from pateraser_fl.scoring import score
from pateraser_fl.settings import POOLED
from simulations.baselines.anchored import Anchored
from simulations.cohorts.conditions import matching_rows
from simulations.experiment.evaluator import Evaluator
from simulations.experiment.request_list import Deletion
from simulations.experiment.shared_work import sharing
from simulations.experiment.trial import Trial, play_trial
from simulations.report.run.events import describe
from simulations.scenarios.scenario_file import scenario_from_table
from simulations.scenarios.timeline import ScenarioTimeline
from tests.cohorts import retrained_digest, small_cohort, trained, without

COHORT = small_cohort(240).with_observed_scale()
SETTINGS = Settings(COHORT.schema, shards_per_site=2, simulated=True)
NORTH, SOUTH = list(COHORT.ids[::2]), list(COHORT.ids[1::2])
OUTAGE = {"kind": "offline", "site": "north", "day": 10, "until": 50}


def play(*events, cohort=COHORT, settings=SETTINGS, detailed=False, **keys):
    scenario = scenario_from_table({"event": list(events), **keys})
    return play_trial(Trial({}, cohort, settings, scenario=scenario), detailed=detailed)


def erasures(ids, days):
    return [{"kind": "erase", "ids": id_, "day": day} for id_, day in zip(ids, days, strict=False)]


def at(run, day):
    return next(one for one in run.checkpoints if one.at == day)


@pytest.mark.parametrize(
    ("policy", "completed"),
    [
        ({}, [1, 2, 3, 20, 21]),
        ({"batch": 2}, [2, 2, 20, 20, 60]),
        ({"batch_days": 7}, [8, 8, 8, 27, 27]),
        ({"batch": 3, "batch_days": 7}, [3, 3, 3, 27, 27]),
    ],
)
def test_requests_run_when_the_policy_says(policy, completed):
    run = play(*erasures(NORTH, [1, 2, 3, 20, 21]), policy=policy, days=60)
    assert [one.completed for one in run.ledger.requests] == completed
    assert len(run.ledger.erasures) == len(set(completed))
    assert run.ledger.tally.late == (policy == {"batch": 2})


def test_a_batch_that_runs_on_the_day_of_the_deadline_is_on_time():
    requests = {"kind": "erase", "count": 20, "day": 0, "until": 900}
    assert play(requests, policy={"batch_days": 30}).ledger.tally.late == 0
    assert play(requests, policy={"batch_days": 30, "deadline_days": 29.9}).ledger.tally.late > 0


def test_a_request_at_an_offline_site_stays_pending_until_it_returns():
    run = play(OUTAGE, *erasures([NORTH[0], NORTH[1], SOUTH[0]], [15, 45, 20]), detailed=True)
    assert [(one.filed, one.out_of_model, one.completed) for one in run.ledger.requests] == [
        (15, 50, 50),
        (20, 20, 20),
        (45, 50, 50),
    ]
    assert (run.ledger.tally.on_time, run.ledger.tally.late, run.ledger.events[1].patients) == (
        2,
        1,
        2,
    )
    assert (at(run, 49).waiting, at(run, 49).equals_retrain, at(run, 50).equals_retrain) == (
        2,
        False,
        True,
    )


@pytest.mark.parametrize(("unreachable", "out_of_model"), [("wait", 50), ("leave-out", 15)])
def test_leaving_a_shard_out_removes_the_patient_from_the_model_at_once(unreachable, out_of_model):
    settings = replace(SETTINGS, shards_per_site=1)
    run = play(
        OUTAGE,
        *erasures([NORTH[0], SOUTH[0]], [15, 20]),
        settings=settings,
        policy={"unreachable": unreachable},
    )
    assert (run.ledger.requests[0].out_of_model, run.ledger.requests[0].completed) == (
        out_of_model,
        50,
    )
    (on_day_20,) = next(one for one in run.ledger.rounds if one.day == 20).round.receipts
    absent = [SOUTH[0], *(NORTH if unreachable == "leave-out" else ())]
    assert on_day_20.model_sha256 == retrained_digest(without(COHORT, *absent), settings)


def test_a_site_that_withdraws_while_offline_completes_its_requests_without_a_message():
    run = play(OUTAGE, *erasures(NORTH, [15]), {"kind": "withdraw", "site": "north", "day": 30})
    assert run.ledger.requests[0].completed == 30
    assert (
        len(run.ledger.events[3].clients),
        run.ledger.events[3].bytes,
        run.ledger.events[3].patients,
    ) == (
        0,
        0,
        119,
    )
    assert run.model.sha256 == retrained_digest(without(COHORT, *NORTH), SETTINGS)


def test_each_request_contacts_one_client_and_a_site_confines_them():
    run = play({"kind": "erase", "site": "SOUTH", "share": 0.1, "day": 5, "until": 25})
    assert [[shard.site for shard in one.contacted] for one in run.ledger.removals] == [
        ["south"]
    ] * 12
    assert all(5 <= one.filed <= 25 for one in run.ledger.requests)
    assert len({one.filed for one in run.ledger.requests}) == 12


def test_the_events_costs_add_up_to_the_rounds():
    run = play(
        *erasures(NORTH, [1, 2, 3]),
        {"kind": "new-patients", "count": 9, "day": 4},
        policy={"batch": 2},
    )
    assert sum(one.bytes for one in run.ledger.events.values()) == pytest.approx(
        sum(one.round.bytes_moved for one in run.ledger.rounds), abs=2
    )
    assert sum(one.seconds for one in run.ledger.events.values()) == pytest.approx(
        sum(one.round.seconds for one in run.ledger.rounds)
    )
    assert [len(log.clients) for log in run.ledger.of_kind("erase")] == [1, 1, 1]


def test_a_condition_erases_all_who_meet_it():
    run = play({"kind": "erase", "where": "age > 60 and label = 1", "day": 1})
    meets = (COHORT.features[:, 1] > 60) & (COHORT.labels == 1)
    assert run.ledger.tally.filed == meets.sum() > 5
    assert run.model.sha256 == retrained_digest(COHORT.take(~meets), SETTINGS)


def test_a_condition_reads_categories_and_never_matches_a_missing_value():
    schema = Schema("y", ("no", ">30"), (Column("ward", "category", ("a", "b")), Column("age")))
    features = np.array([[1, 0, 50], [0, 1, np.nan], [np.nan, np.nan, 70]])
    cohort = replace(
        COHORT.take(np.arange(3)), schema=schema, features=features, labels=np.array([0, 1, 0])
    )
    for condition, rows in {
        "Ward = B": [1],
        "ward != b": [0],
        "age != 50": [2],
        "age<=50": [0],
        "y = >30": [1],
    }.items():
        assert np.flatnonzero(matching_rows(cohort, condition)).tolist() == rows


def test_requests_aimed_at_outliers_take_the_extreme_patients():
    cohort = COHORT.take(np.arange(len(COHORT)))
    cohort.features[[7, 100], [0, 2]] = 40, -9000
    run = play({"kind": "erase", "aim": "outliers", "count": 2, "day": 1}, cohort=cohort)
    assert run.model.sha256 == retrained_digest(without(cohort, *cohort.ids[[7, 100]]), SETTINGS)


def test_requests_aimed_at_anchors_take_the_lowest_hash_patient_of_a_class():
    cohort = small_cohort(120, ["only"])
    settings = replace(SETTINGS, method=Anchored(anchors_per_class=1), shards_per_site=1)
    keys = settings.row_keys(cohort)
    anchors = [cohort.ids[keys == keys[cohort.labels == label].min()][0] for label in (0, 1)]
    run = play(
        {"kind": "erase", "aim": "anchors", "count": 1, "day": 1}, cohort=cohort, settings=settings
    )
    assert run.model.sha256 in {retrained_digest(without(cohort, one), settings) for one in anchors}
    assert describe(run.ledger.events[1]).endswith("of which 1 took an anchor")


def test_aiming_at_anchors_says_so_where_the_method_has_none():
    run = play({"kind": "erase", "aim": "anchors", "count": 3, "day": 1})
    assert "the method has no anchors, so 3 took" in describe(run.ledger.events[1])


def test_new_patients_and_a_joining_site_are_absent_until_their_days():
    arrivals = {
        "kind": "new-patients",
        "site": "north",
        "count": 30,
        "day": 10,
        "until": 30,
        "every": 10,
    }
    run = play(arrivals, {"kind": "join", "site_rank": -1, "day": 40}, detailed=True)
    assert [(one.day, one.kind) for one in run.ledger.rounds] == [
        (10, "add"),
        (20, "add"),
        (30, "add"),
        (40, "join"),
    ]
    assert [(at(run, day).sites, at(run, day).patients) for day in (0, 39, 40)] == [
        (1, 90),
        (1, 120),
        (2, 240),
    ]
    assert run.model.sha256 == retrained_digest(COHORT, SETTINGS)


@pytest.mark.parametrize("fault", ["flipped-labels", "wrong-units", "outliers"])
def test_bad_data_changes_the_model_until_it_is_erased(fault):
    run = play(
        {"kind": "bad-data", "fault": fault, "site": "north", "count": 20, "day": 5, "found": 9}
    )
    before, during, after = (
        run.training.model.sha256,
        *(one.round.receipts[0].model_sha256 for one in run.ledger.rounds),
    )
    assert before == after != during
    assert during != retrained_digest(COHORT, SETTINGS)


def test_each_fault_spoils_only_what_it_names():
    def spoiled(**keys):
        event = {"kind": "bad-data", "site": "north", "count": 20, "day": 5, "found": 9, **keys}
        timeline = ScenarioTimeline(scenario_from_table({"event": [event]}), COHORT, SETTINGS)
        return timeline.cohort, ~timeline.present

    cohort, rows = spoiled(fault="flipped-labels")
    assert (rows.sum(), set(COHORT.sites[rows])) == (20, {"north"})
    np.testing.assert_array_equal(cohort.labels, COHORT.labels ^ rows)
    cohort, rows = spoiled(fault="wrong-units", columns="noise", factor=88.4)
    np.testing.assert_allclose(
        cohort.features, COHORT.features * np.where(rows[:, None], [1, 1, 88.4, 1], 1)
    )
    cohort, rows = spoiled(fault="outliers", columns=["noise"], factor=5)
    np.testing.assert_allclose(
        np.abs(cohort.features - COHORT.features)[:, 2], rows * 5 * 100, rtol=0.15
    )


def test_each_sites_scores_come_from_evaluate_rounds_and_match_a_plain_computation(monkeypatch):
    settings, sent, deliver = replace(SETTINGS, test_share=0.3), [], InProcessGrid._deliver
    monkeypatch.setattr(
        InProcessGrid, "_deliver", lambda grid, one: sent.append(deliver(grid, one)) or sent[-1]
    )
    trial = play_trial(Trial({}, COHORT, settings), detailed=True)
    scoring = [one for one in sent if one.message.metadata.message_type.startswith("evaluate")]
    assert sorted(str(one.shard) for one in scoring) == ["north/0"] * 4 + ["south/0"] * 4
    assert all(b"patient-" not in one.received for one in scoring)

    alone = trained(without(COHORT, *SOUTH), test_share=0.3)
    together = trained(COHORT, test_share=0.3).training_rows()
    one_site = replace(
        COHORT,
        features=together.features,
        labels=together.labels,
        ids=together.keys.astype(str).astype(
            object
        ),  # the mask is keyed by the ids and the site's name
        sites=np.full(len(together), POOLED, object),
    )
    models = (
        trial.model,
        alone.model,
        trained(one_site, shards_per_site=1).model,
        trial.model.euclidean(),
    )
    expected = [score(model, alone.training_rows(), alone.held_out_rows(), 2) for model in models]
    assert list(trial.checks.site_results[0].scores.values()) == expected
    assert len(set(expected)) == 4


@dataclass(frozen=True, kw_only=True)
class KeepsItsSites(Exact):
    refuses = frozenset({"withdraw"})


def test_an_event_that_the_method_cannot_handle_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="withdraw a site"):
        play(
            {"kind": "withdraw", "site": "north", "day": 1},
            settings=replace(SETTINGS, method=KeepsItsSites()),
        )


def test_an_outage_needs_the_in_process_runtime():
    pytest.importorskip("ray")
    with pytest.raises(InputError, match="in-process"):
        play_trial(
            Trial({}, COHORT, SETTINGS, scenario=scenario_from_table({"event": [OUTAGE]})),
            RayRuntime(),
        )


def test_a_list_of_requests_is_logged_as_the_same_scenario_is():
    listed = play_trial(
        Trial({}, COHORT, SETTINGS, requests=NORTH[:3], deletion=Deletion(sites=("south",)))
    )
    played = play(*erasures(NORTH, [1, 2, 3]), {"kind": "withdraw", "site": "south", "day": 4})
    assert listed.model.sha256 == played.model.sha256 != listed.training.model.sha256
    first, second = (
        [
            (log.event.kind, log.patients, log.clients, log.bytes)
            for log in run.ledger.events.values()
        ]
        for run in (listed, played)
    )
    assert first == second


def test_a_client_that_fails_without_an_outage_stops_the_trial(monkeypatch):
    def go_offline(federation, *patients):
        federation.runtime.offline = {"north"}
        return file_erasure(federation, *patients)

    file_erasure = Federation.file_erasure
    monkeypatch.setattr(Federation, "file_erasure", go_offline)
    with pytest.raises(TrainingError, match="still pending"):
        play(*erasures(NORTH, [1]))


def test_a_method_that_cannot_share_its_training_is_not_copied(monkeypatch):
    monkeypatch.delattr("simulations.experiment.evaluator.deepcopy")
    with sharing({}):
        assert play(*erasures(NORTH, [1])).equals_retrain


def test_the_last_checkpoints_scores_are_not_measured_again(monkeypatch):
    calls, score = [], Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda *given: calls.append(1) or score(*given))
    trial = Trial({}, COHORT, replace(SETTINGS, test_share=0.3), requests=NORTH[:2])
    result = play_trial(trial, detailed=True)
    assert result.scores is not None
    assert len(calls) == len(result.checkpoints) == 3
