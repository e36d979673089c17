"""A researcher's own method: the examples of docs/methods.md, in every command."""

import importlib
import random
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from pateraser_fl import FlowerMethod, InProcessRuntime, TrainingError, load_method
from pateraser_fl.cli.main import main as pateraser
from simulations import audit, compare, run
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

PAGE = (Path(__file__).parents[3] / "docs" / "methods.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"`(\w+)\.py`:\n\n```python\n(.*?)```", PAGE, re.S))
OWN = ["trimmed:Trimmed", "pairs:FedAvgPairs --set first_rounds=2"]
PICKY = """
    from pateraser_fl import Exact

    class Picky(Exact):
        refuses = frozenset({"erase", "store"})

    class Buggy(Exact):
        def local_update(self, shard, task):
            raise ValueError(f"cannot read {shard.rows.ids[0]}")
"""


@pytest.fixture(autouse=True)
def examples(write_module):
    for name, source in (*EXAMPLES.items(), ("picky", PICKY)):
        write_module(name, source)


@dataclass(frozen=True, kw_only=True)
class Means(FlowerMethod):
    """Each round adds the shard's mean squares to the diagonal, so that the result has a closed form."""

    fraction: float = 1.0
    factor: float = 1.0

    def strategy(self, task):
        return FedAvg(fraction_train=self.fraction)

    def rounds(self, previous):
        return 3

    def client_app(self, shard, task):
        app = ClientApp()

        @app.train()
        def train(message, context):
            squares = np.square(self.scaling(message).standardise(shard.rows.features)).mean(axis=0)
            matrix = message.content["arrays"]["matrix"].numpy() + np.diag(self.factor * squares)
            records = {
                "a": ArrayRecord({"matrix": Array(matrix)}),
                "m": MetricRecord({"num-examples": len(shard.rows)}),
            }
            return Message(RecordDict(records), reply_to=message)

        return app


def test_the_commands_of_the_page_do_what_it_says(as_json, data):
    results = []
    for module, flags in re.findall(r"^python -m (\S+) (.*(?:trimmed|pairs):.*)$", PAGE, re.M):
        quicker = ["--seeds", 1] if module == "simulations.compare" else []
        main = importlib.import_module(module).main
        results.append(as_json(main, *shlex.split(flags), *data, "--shards", 4, *quicker))
    alone, trimmed, pairs = results
    assert (alone["method_settings"]["trim"], alone["equals_retrain"]) == (0.1, True)
    exact, _, heavily = (one["runs"][0] for one in trimmed["results"])
    assert heavily["equals_retrain"]
    assert heavily["model_sha256"] != exact["model_sha256"]
    _, anew, repaired = (one["runs"][0] for one in pairs["results"])
    assert (anew["equals_retrain"], repaired["equals_retrain"]) == (True, False)
    assert anew["clients_contacted"] == repaired["clients_contacted"] == 8
    assert repaired["erasure_bytes"] < anew["erasure_bytes"] / 4


def test_the_fedavg_example_learns_which_column_matters():
    weights = np.diag(
        trained(small_cohort(400), method=load_method("pairs:FedAvgPairs")).model.mahalanobis
    )
    assert weights[0] > 2 * weights[2]


@pytest.mark.parametrize("method", OWN)
def test_an_own_method_plays_a_scenario(as_json, data, method):
    events = [("join", 'site = "south"'), ("new-patients", "count = 5"), ("erase", "count = 2")]
    events.append(("withdraw", 'site = "north"'))
    lines = (
        f'[[event]]\nkind = "{kind}"\nday = {day}\n{keys}\n'
        for day, (kind, keys) in enumerate(events, 1)
    )
    Path("all.toml").write_text("days = 9\ncheckpoints = 2\n" + "".join(lines))
    found = as_json(run.main, *data, "--scenario", "all.toml", "--method", *method.split())
    assert (found["method"], found["equals_retrain"]) == (method.split()[0], True)


@pytest.mark.slow
def test_an_own_method_is_audited(as_json, data):
    effort = ["--patients", 20, "--shadows", 32, "--erasures", 20, "--batches", 2]
    assert (
        as_json(audit.main, *data, "--method", "trimmed:Trimmed", *effort)["method"]
        == "trimmed:Trimmed"
    )


@pytest.mark.parametrize(
    ("method", "status"), [*((name, 0) for name in OWN), (f"{OWN[1]} --set repair_rounds=1", 1)]
)
def test_a_stored_federation_keeps_an_own_method_and_verifies_only_an_exact_one(
    data, method, status
):
    assert pateraser(["init", "stored", *data, "--method", *method.split()]) == 0
    assert pateraser(["erase", "stored", "patient-0003"]) == 0
    assert pateraser(["verify", "stored"]) == status


def test_a_method_that_refuses_storage_leaves_no_folder(data, capsys):
    assert pateraser(["init", "stored", *data, "--method", "picky:Picky"]) == 2
    assert "(event 'store')" in capsys.readouterr().err
    assert not Path("stored").exists()


@pytest.mark.parametrize(
    ("main", "flags", "status"),
    [
        (run.main, "--method picky:Picky --erase-random 1", 2),
        (run.main, "--method picky:Picky --scenario year-of-requests", 2),
        (compare.main, "--methods picky:Picky --seeds 1", 1),
    ],
)
def test_a_refused_event_is_refused_by_name(data, capsys, main, flags, status):
    assert main([*data, *flags.split()]) == status
    assert "Method picky:Picky cannot erase a patient (event 'erase')" in capsys.readouterr().err


def test_a_bug_in_a_client_shows_its_traceback_once_but_not_to_the_server(data, capsys):
    assert run.main([*data, "--method", "picky:Buggy"]) == 2
    *shown, sentence = capsys.readouterr().err.splitlines()
    assert sum(line.startswith("ValueError: cannot read patient-") for line in shown) == 1
    assert "ValueError in picky.py, line 9" in sentence
    assert "patient-" not in sentence


def test_fedavg_rounds_give_the_pooled_mean(capfd):
    cohort = small_cohort()
    model = trained(cohort, method=Means()).model
    squares = np.square(model.standardise(cohort.features)).mean(axis=0)
    assert model.matrix == pytest.approx(np.diag(1 + 3 * squares))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_own_rounds_repeat_bit_for_bit_and_leave_the_global_generator_alone(fraction):
    cohort, state = small_cohort(), random.getstate()
    federation = trained(cohort, method=Means(fraction=fraction), shards_per_site=4)
    before = digest(federation)
    assert federation.erase("patient-0003").receipts
    assert random.getstate() == state
    random.random()
    assert (
        before
        != digest(federation)
        == retrained_digest(without(cohort, "patient-0003"), federation.settings)
    )
    assert federation.replay().sha256 == digest(federation)


def test_fedavg_neither_waits_for_a_second_node_nor_asks_a_silent_shard():
    cohort = small_cohort(60, sites=["north"] * 29 + ["tiny"])
    federation = trained(cohort, method=Means(), shards_per_site=1)
    own = [one for one in federation.runtime.log if one.message.metadata.message_type == "train"]
    assert [str(one.shard) for one in own] == ["north/0"] * 3


def test_a_site_that_is_down_in_the_own_rounds_leaves_the_request_pending():
    cohort, runtime = small_cohort(), InProcessRuntime()
    federation = trained(cohort, runtime, method=Means())
    runtime.offline.add("south")
    outcome = federation.erase("north:patient-0000")
    assert not outcome.receipts
    assert "south/0 did not reply" in outcome.pending[0].reason
    runtime.offline.clear()
    assert federation.run_pending().receipts
    assert digest(federation) == retrained_digest(
        without(cohort, "patient-0000"), federation.settings
    )


def test_rounds_that_end_in_nan_give_no_model():
    with pytest.raises(TrainingError, match="not finite"):
        trained(small_cohort(), method=Means(factor=np.nan))
