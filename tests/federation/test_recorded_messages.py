"""One client, no rows in a message, and never a false "done": checked on the bytes that crossed."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord

from pateraser_fl import Exact, Federation, InProcessRuntime, Settings, ShardId, TrainingError
from pateraser_fl.federation.strategy import GradientWeightedStrategy
from pateraser_fl.methods.curves import Curves
from tests.cohorts import digest, retrained_digest, small_cohort, trained, with_follow_up, without

SITES = ("site-1", "site-2", "site-3", "site-4", "site-5")
AT_SITE_3 = "patient-0002"


@pytest.fixture
def cohort():
    return small_cohort(400, SITES)


@pytest.fixture(params=[Exact(), Curves()], ids=["exact", "curves"])
def method(request):
    return request.param


@pytest.fixture
def federation(cohort, method):
    trained_one = trained(cohort, method=method)
    trained_one.runtime.log.clear()
    return trained_one


def holder(federation, id_):
    """The shard whose stored rows have that id, found without the federation's own look-up."""
    (found,) = [
        s for s in federation.shards if id_ in federation.open_site(s.site).shard(s.number).rows.ids
    ]
    return found


def traffic(federation):
    return b"".join(one.sent + (one.received or b"") for one in federation.runtime.log)


def test_training_sends_each_shard_one_message_and_gets_its_metric_and_scatter(cohort, method):
    federation = trained(cohort, method=method)
    log = federation.runtime.log
    assert [one.shard for one in log] == [
        ShardId(site, number) for site in SITES for number in (0, 1)
    ]
    for one in log:
        update = federation.coordinator.state.updates[one.shard]
        np.testing.assert_array_equal(one.reply.content["update"]["metric"].numpy(), update.metric)
        np.testing.assert_array_equal(
            one.reply.content["update"]["scatter"].numpy(), update.scatter
        )


def test_an_erasure_goes_to_the_one_client_that_holds_the_patient(federation):
    shard = holder(federation, AT_SITE_3)
    assert federation.shards_of(AT_SITE_3) == [shard]
    outcome = federation.erase(AT_SITE_3)
    (exchange,) = federation.runtime.log
    assert (exchange.shard, exchange.message.metadata.message_type) == (shard, "train.erase")
    assert shard.site == "site-3"
    assert outcome.contacted == (shard,)
    assert outcome.bytes_moved == len(traffic(federation))


def test_a_batch_sends_one_message_to_each_affected_shard(federation, cohort):
    ids = cohort.ids[cohort.sites == "site-3"][:30]
    shards = sorted({holder(federation, id_) for id_ in ids})
    for id_ in ids:
        federation.file_erasure(id_)
    assert len(federation.run_pending().receipts) == 30
    assert [one.shard for one in federation.runtime.log] == shards


def test_a_patient_known_at_two_sites_costs_one_client_at_each(cohort, method):
    cohort.ids[0] = AT_SITE_3
    federation = trained(cohort, shared_ids=True, method=method)
    assert [shard.site for shard in federation.erase(AT_SITE_3).contacted] == ["site-1", "site-3"]


def test_erasing_a_held_out_patient_or_withdrawing_a_site_contacts_nobody(cohort, method):
    federation = trained(cohort, test_share=0.2, method=method)
    federation.runtime.log.clear()
    held_out, before = federation.held_out_rows().ids[0], digest(federation)
    assert federation.erase(held_out).receipts
    assert held_out not in federation.held_out_rows().ids
    assert digest(federation) == before
    assert federation.withdraw_site("site-2").receipts
    assert digest(federation) != before
    assert federation.runtime.log == []


def leaked(cohort, federation):
    """The ids, patient keys and measured values of the cohort that appear in the recorded bytes."""
    values = cohort.features[:, :3][~np.isnan(cohort.features[:, :3])]
    secrets = [id_.encode() for id_ in cohort.ids]
    secrets += [number.tobytes() for number in (*values, *federation.settings.row_keys(cohort))]
    if cohort.times is not None:
        secrets += [*map(np.ndarray.tobytes, cohort.times[:, None]), b"ward-", b"placebo"]
    crossed = traffic(federation)
    return [secret for secret in secrets if secret in crossed]


@pytest.mark.parametrize("timed", [False, True])
def test_no_id_key_or_value_of_any_patient_crosses(cohort, method, timed):
    cohort = with_follow_up(cohort) if timed else cohort
    federation = trained(cohort, test_share=0.2, method=method)
    federation.erase(*cohort.ids[:20])
    federation.evaluate_sites()
    assert leaked(cohort, federation) == []


def test_the_search_for_leaks_finds_a_method_that_sends_a_row(cohort):
    @dataclass(frozen=True, kw_only=True)
    class Careless(Exact):
        def local_update(self, shard, task):
            return replace(
                super().local_update(shard, task), metric=np.nan_to_num(shard.rows.features[:1].T)
            )

    assert leaked(cohort, trained(cohort, method=Careless()))


def test_the_size_of_an_update_does_not_grow_with_the_rows(method):
    few, many = (
        trained(small_cohort(n), method=method).runtime.log[0].reply.content["update"]
        for n in (100, 3000)
    )
    assert few.count_bytes() == many.count_bytes()


def test_a_clients_error_reaches_the_server_without_its_text(cohort, caplog):
    @dataclass(frozen=True, kw_only=True)
    class Quoting(Exact):
        def local_update(self, shard, task):
            raise ValueError(f"cannot train on {shard.rows.ids[0]}")

    federation = Federation.create(
        cohort, Settings(cohort.schema, Quoting()), runtime=InProcessRuntime(record=True)
    )
    with (
        caplog.at_level(logging.INFO),
        pytest.raises(TrainingError, match="ValueError in") as raised,
    ):
        federation.train()
    assert "patient-" not in str(raised.value) + repr(federation.pending)
    assert leaked(cohort, federation) == []


def with_array(name, change):
    def tamper(reply):
        reply.content["update"][name] = Array(change(reply.content["update"][name].numpy()))
        return reply

    return tamper


def with_header(**values):
    def tamper(reply):
        reply.content["header"].update(values)
        return reply

    return tamper


def without_record(record, name=None):
    def tamper(reply):
        del (reply.content[record] if name else reply.content)[name or record]
        return reply

    return tamper


def from_another_node(reply):
    reply.metadata.__dict__["_src_node_id"] += 1
    return reply


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (lambda reply: None, "no reply came in time"),
        (from_another_node, "no reply came in time"),
        (
            with_array("metric", lambda array: array * np.nan),
            "metric holds values that are not finite",
        ),
        (
            with_array("scatter", lambda array: array + np.inf),
            "scatter holds values that are not finite",
        ),
        (with_array("scatter", lambda array: array[:2]), "scatter has shape"),
        (
            with_array("metric", lambda array: array.astype(str)),
            "metric is not an array of numbers",
        ),
        (with_array("ridge", lambda array: np.array(-array)), "ridge is negative"),
        (without_record("update", "ridge"), "lacks or adds the arrays ['ridge']"),
        (without_record("update"), "carries no arrays"),
        (without_record("header"), "no valid header"),
        (with_header(round=1), "for round 1, not 2"),
        (with_header(site="site-4"), "from shard site-4"),
        (with_header(tickets="another"), "other tickets"),
        (with_header(settings="others"), "other settings"),
    ],
)
def test_a_lost_or_malformed_reply_leaves_the_request_pending_until_a_good_one(
    federation, cohort, tamper, reason
):
    before, receipts = digest(federation), federation.receipts
    federation.runtime.intercept = lambda shard, reply: tamper(reply)
    outcome = federation.erase(AT_SITE_3)
    assert outcome.receipts == ()
    assert reason in outcome.pending[0].reason
    assert (digest(federation), federation.receipts) == (before, receipts)

    federation.runtime.intercept = None
    (receipt,) = federation.run_pending().receipts
    assert receipt.ticket == outcome.pending[0].id
    assert receipt.model_sha256 == retrained_digest(without(cohort, AT_SITE_3), federation.settings)


def test_a_late_reply_from_an_earlier_round_does_not_complete_a_later_request(federation):
    late = []
    federation.runtime.intercept = lambda shard, reply: late.append(reply)
    federation.erase(AT_SITE_3)
    federation.runtime.intercept = lambda shard, reply: late[0]
    assert "round 2, not 3" in federation.run_pending().pending[0].reason


def test_a_site_that_is_down_holds_up_only_its_own_requests(federation, cohort):
    federation.runtime.offline.add("site-3")
    stuck, free = federation.file_erasure(AT_SITE_3), federation.file_erasure("patient-0000")
    outcome = federation.run_pending()
    assert [one.ticket for one in outcome.receipts] == [free.id]
    assert [one.id for one in federation.pending] == [stuck.id]
    federation.runtime.offline.clear()
    federation.run_pending()
    remaining = without(cohort, AT_SITE_3, "patient-0000")
    assert digest(federation) == retrained_digest(remaining, federation.settings)


def test_leaving_an_unreachable_shard_out_removes_its_influence_but_is_not_done(federation, cohort):
    shard = holder(federation, AT_SITE_3)
    its_patients = federation.open_site(shard.site).shard(shard.number).rows.ids
    federation.runtime.offline.add(shard)
    federation.file_erasure(AT_SITE_3)
    outcome = federation.run_pending(leave_out=True)
    assert outcome.pending and not outcome.receipts
    assert digest(federation) == retrained_digest(
        without(cohort, *its_patients), federation.settings
    )


def test_training_with_a_site_down_fails_and_publishes_no_model(cohort, method):
    federation = Federation.create(
        cohort, Settings(cohort.schema, method), runtime=InProcessRuntime(offline={"site-3"})
    )
    with pytest.raises(TrainingError, match="site-3/0: no reply"):
        federation.train()
    assert federation.model is None


def test_a_ticket_that_the_site_never_filed_is_not_confirmed(federation):
    federation.coordinator.file("made-up", "erase", [ShardId("site-3", 0)])
    assert "was not filed" in federation.run_pending().pending[0].reason


def test_the_strategy_runs_through_flowers_own_start(federation):
    link = federation.link
    strategy = GradientWeightedStrategy(
        federation.settings, federation.coordinator.task, link.nodes
    )
    result = strategy.start(link.grid, ArrayRecord(), num_rounds=1, evaluate_config=ConfigRecord())
    np.testing.assert_array_equal(result.arrays["matrix"].numpy(), federation.model.matrix)
