"""Similar-patient search, against a plain loop over the pooled rows."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import InputError, ShardId, load_method
from pateraser_fl.federation.messages import Header
from pateraser_fl.federation.search import similar
from pateraser_fl.federation.search.found import TEXTS
from pateraser_fl.federation.search.node import SIMILAR
from pateraser_fl.federation.search.similar import similar_to_patient, similar_to_rows
from tests.cohorts import small_cohort, trained, without

COHORT = small_cohort(150, sites=("east", "north", "south"))
QUERIES = small_cohort(7, seed=9).features


def opted_in(cohort, sites=None, **settings):
    federation = trained(cohort, **settings)
    for name in sites or federation.stores.site_names():
        federation.stores.open_site(name).note(searchable=True)
    federation.runtime.log.clear()
    return federation


def assert_equals_pooled_search(search, federation, cohort, queries, k):
    model, keys = federation.model, federation.settings.row_keys(cohort)
    assert len(search.matches) == len(queries)
    for query, matches in zip(queries, search.matches, strict=True):
        distances = np.linalg.norm(
            model.transform(cohort.features) - model.transform(query[None]), axis=1
        )
        nearest_rows = {}
        for row in sorted(
            range(len(cohort)), key=lambda row: (round(distances[row], 9), keys[row])
        ):
            nearest_rows.setdefault(keys[row], row)
        rows = list(nearest_rows.values())[:k]
        assert [one.patient.id for one in matches] == list(cohort.ids[rows])
        assert [one.patient.site for one in matches] == list(cohort.sites[rows])
        assert [one.outcome for one in matches] == [
            cohort.schema.classes[at] for at in cohort.labels[rows]
        ]
        assert [one.distance for one in matches] == pytest.approx(distances[rows], abs=1e-9)


TIED = replace(COHORT, features=(COHORT.features > [0.7, 50, 0, 0.5]).astype(float))
VISITS = replace(COHORT, ids=np.array([f"patient-{row % 20:04d}" for row in range(150)], object))


@pytest.mark.parametrize(
    ("cohort", "k", "settings"),
    [
        (COHORT, 10, {}),
        (COHORT, 500, {"shards_per_site": 6}),
        (TIED, 12, {}),
        (VISITS, 5, {}),
        (VISITS, 5, {"shared_ids": True, "shards_per_site": 1}),
        (COHORT, 10, {"test_share": 0.3}),
        (COHORT, 10, {"method": load_method("paper", {"overlap": True})}),
    ],
    ids=[
        "plain",
        "more than there are",
        "ties",
        "many rows",
        "shared ids",
        "held out",
        "overlapping shards",
    ],
)
def test_the_merged_result_equals_a_search_over_the_pooled_rows(cohort, k, settings):
    federation, queries = opted_in(cohort, **settings), np.vstack([QUERIES, cohort.features[:3]])
    assert_equals_pooled_search(
        similar_to_rows(federation, queries, k), federation, cohort, queries, k
    )


def test_many_queries_go_in_several_rounds(monkeypatch):
    monkeypatch.setattr(similar, "_CELLS_A_ROUND", 250)
    federation = opted_in(COHORT)
    assert_equals_pooled_search(
        similar_to_rows(federation, QUERIES, 3), federation, COHORT, QUERIES, 3
    )
    assert len(federation.runtime.log) == 3 + 6 * 3


def test_a_stored_patient_is_not_found_and_not_named_to_the_sites():
    federation, patient = opted_in(VISITS, shared_ids=True, shards_per_site=1), "patient-0003"
    search, stored = similar_to_patient(federation, patient, 4), federation.training_rows()
    queries = stored.features[stored.ids == patient]
    assert_equals_pooled_search(search, federation, without(VISITS, patient), queries, 4)
    key = federation.settings.keys([patient], "")[0].tobytes()
    assert not any(b"patient-" in one.sent or key in one.sent for one in federation.runtime.log)


def test_a_patient_is_not_returned_from_the_moment_the_erasure_is_filed():
    federation, query = opted_in(COHORT), COHORT.features[4:5]
    assert similar_to_rows(federation, query, 1).matches[0][0].patient.id == "patient-0004"
    for step in (lambda: federation.file_erasure("patient-0004"), federation.run_pending):
        step()
        search = similar_to_rows(federation, query, 500)
        assert_equals_pooled_search(search, federation, without(COHORT, "patient-0004"), query, 500)
        with pytest.raises(InputError, match="already"):
            similar_to_patient(federation, "patient-0004", 3)


def test_a_site_that_has_not_opted_in_neither_sees_the_query_nor_answers_one():
    with pytest.raises(InputError, match="No site has opted in"):
        similar_to_rows(trained(COHORT), QUERIES, 5)
    federation = opted_in(COHORT, ["north"])
    search = similar_to_rows(federation, QUERIES, 5)
    assert (search.searched, search.not_opted_in) == (("north",), ("east", "south"))
    assert_equals_pooled_search(
        search, federation, COHORT.take(COHORT.sites == "north"), QUERIES, 5
    )
    assert {
        one.shard.site for one in federation.runtime.log if QUERIES[0].tobytes() in one.sent
    } == {"north"}
    with pytest.raises(InputError, match="'east' has not opted in"):
        similar_to_patient(federation, "patient-0000", 5)

    shard, records = ShardId("east", 0), dict(federation.runtime.log[-1].message.content)
    header = Header(shard, federation.settings.fingerprint("east"))
    message = header.message(
        federation.link.nodes[shard], SIMILAR, **records | {"header": header.record()}
    )
    (reply,) = federation.link.grid.send_and_receive([message])
    assert "has not opted in" in reply.error.reason


def test_a_shard_that_is_down_or_answers_nonsense_is_reported():
    def spoil(shard, reply):
        if shard == ("south", 1):
            reply.content[TEXTS]["ids"] = ["only one"]
        return reply

    federation = opted_in(COHORT)
    federation.runtime.offline, federation.runtime.intercept = {ShardId("north", 1)}, spoil
    failed = similar_to_rows(federation, QUERIES, 5).failed
    assert failed == {
        ("north", 1): "no reply came in time",
        ("south", 1): "its matches are malformed",
    }


def test_the_columns_shares_account_for_the_squared_distance():
    federation = opted_in(COHORT)
    model, query = federation.model, COHORT.features[0] + [0.01, 0, 0, 0]
    own, *others = similar_to_rows(federation, query[None], 5).matches[0]
    assert [(one.column, one.share, one.query, one.match) for one in own.differences] == [
        ("marker", pytest.approx(1), query[0], COHORT.features[0, 0])
    ]
    for match in others:
        gap = model.standardise(query) - model.standardise(
            COHORT.features[COHORT.ids == match.patient.id][0]
        )
        terms = dict(
            zip(COHORT.schema.feature_names, np.outer(gap, gap) * model.mahalanobis, strict=True)
        )
        shares = [one.share for one in match.differences]
        assert shares == pytest.approx(
            [terms[d.column].sum() / match.distance**2 for d in match.differences]
        )
        assert sum(shares) == pytest.approx(1) and shares == sorted(shares, reverse=True)
