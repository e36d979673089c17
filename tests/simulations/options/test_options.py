import subprocess
import sys
from dataclasses import FrozenInstanceError, dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pateraser_fl.errors import InputError
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.private.method import Private
from simulations.experiment import compare
from simulations.options.commands import AuditOptions, CompareOptions, RunOptions
from simulations.options.inputs import load_inputs
from simulations.scenarios.inputs import load_scenario_inputs
from simulations.scenarios.scenario import Policy
from simulations.scenarios.scenario_file import BUILT_IN
from simulations.studies.comparison import _SWEEPS


@dataclass(frozen=True)
class Mine(Exact):
    pass


def parsed(kind, line):
    found = []
    kind.run_command("test", None, found.append, line.split())
    return found[0]


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("--data a.csv b.csv --label y", {"data": ["a.csv", Path("b.csv")], "label": "y"}),
        ("--data a.csv --separator tab", {"data": "a.csv", "separator": "tab", "sheet": None}),
        ("--features a --features b", {"features": "a,b"}),
        (
            "--features a,b --positive 1",
            {"features": pd.Index(["a", "b"]), "positive": 1, "drop": []},
        ),
        ("--range age=18:100", {"range": {"age": (18, 100)}}),
        (
            "--cohort sizes=5,6 --cohort repeat-visits=1",
            {"cohort": {"sizes": (5, 6), "repeat_visits": 1}},
        ),
        (
            "--erase 1,2 --erase-random 0 --seeds 2",
            {"erase": [1, 2], "erase_random": 0, "seeds": np.int64(2)},
        ),
        (
            "--methods exact,ours=mine:Ascent",
            {"methods": {"exact": "exact", "ours": "mine:Ascent"}},
        ),
        ("--method exact --method ours=paper", {"methods": ["exact", "ours=paper"]}),
        (
            "--sweep erase-random=1,2 --sweep sites=3",
            {"sweep": {"erased": range(1, 3), "sites": 3}},
        ),
        ("--sweep split=iid,sizes:2,1", {"sweep": {"split": ["iid", "sizes:2,1"]}}),
        (
            "--test-share 0.3 --validation --epsilon 2",
            {"test_share": 0.3, "validation": True, "epsilon": 2},
        ),
    ],
)
def test_keywords_give_the_options_that_the_flags_give(line, keywords):
    given = parsed(CompareOptions, line).given()
    assert given != parsed(CompareOptions, "").given()
    assert CompareOptions.from_keywords(**keywords).given() == given


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"erase_randum": 3}, "Unknown keyword 'erase_randum'; did you mean 'erase_random'"),
        ({"seeds": 0}, "'seeds' must be a whole number from 1 up"),
        ({"seeds": [0, 1]}, "'seeds' cannot be this list; give what --seeds N takes"),
        ({"test_share": "most"}, "'test_share' cannot be 'most'"),
        ({"audit": "no"}, "'audit' must be true or false"),
        ({"data": np.zeros((3, 2))}, "a path, a list of paths or a DataFrame"),
        ({"range": {"age": 100}}, r"must give 'age' as \[LOW, HIGH\]"),
        ({"set": ["ab"]}, "'set' cannot be this list"),
        ({"methods": []}, "'methods' is empty"),
        ({"methods": [len]}, "'methods' cannot be this list"),
        ({"methods": [Mine(), Mine()]}, "named twice"),
        ({"sweep": {"erased": [1], "erase_random": [2]}}, "Two sweeps"),
        ({"scenario": "outage", "erase_random": 0}, "cannot be used with --scenario"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(InputError, match=message):
        CompareOptions.from_keywords(**keywords)


def test_a_flag_is_given_even_at_its_usual_value():
    assert parsed(RunOptions, "").batch is None
    given = parsed(RunOptions, "--batch 1 --seed 0").given()
    assert (given["batch"], given["seed"]) == (1, 0)
    assert not {"shards", "erase", "set", "shared_ids"} & given.keys()


def test_a_method_object_is_named_by_its_class_and_used_as_it_is():
    mine = Mine()
    assert list(CompareOptions.from_keywords(methods=[Exact(), Mine, "paper"]).methods) == [
        "exact",
        "Mine",
        "paper",
    ]
    assert AuditOptions.from_keywords(method=mine).choose_method(Exact()) is mine
    with pytest.raises(InputError, match="give 'epsilon' to its constructor"):
        AuditOptions.from_keywords(method=Private(), epsilon=2).choose_method(Exact())


def test_the_privacy_options_set_the_audited_method_or_else_the_defence():
    beside, itself = (
        AuditOptions.from_keywords(method=name, epsilon=7) for name in ("exact", "private")
    )
    assert beside.choose_method(Exact()) == Exact()
    assert beside.defence(Exact()).epsilon == itself.choose_method(Exact()).epsilon == 7


def test_a_data_frame_gives_the_cohort_of_its_file(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": random.normal(size=60).round(3), "ward": ["a", "b"] * 30, "y": [0, 0, 1] * 20}
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    one, other = (
        load_inputs(
            CompareOptions.from_keywords(data=data, label="y", site="ward", range={"x": (-4, 4)})
        )
        for data in (frame, tmp_path / "t.csv")
    )
    assert (one.source, other.source) == ("DataFrame", "t.csv")
    assert one.settings.fingerprint("a") == other.settings.fingerprint("a")
    for name in ("features", "labels", "ids", "sites"):
        assert np.array_equal(getattr(one.cohort, name), getattr(other.cohort, name))


def test_a_scenario_supplies_defaults_and_leaves_the_given_options_alone(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text(
        '[data]\ndataset = "breast-cancer"\nsites = 2\n[settings]\nseed = 4\nmax_queries = 30\n'
    )
    given = RunOptions.from_keywords(scenario=path, seed=0)
    _, options, inputs = load_scenario_inputs(given)
    assert (options.max_queries, inputs.settings.seed, inputs.split.sites) == (30, 0, 2)
    assert given.max_queries is None
    with pytest.raises(FrozenInstanceError):
        given.seed = 1


@pytest.mark.slow
def test_loading_data_needs_no_scenario_code():
    script = (
        "import sys, simulations.options.commands, simulations.options.inputs; print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "simulations.options.inputs" in loaded
    assert "simulations.scenarios" not in loaded


def test_the_help_lists_what_the_higher_layers_take():
    helps = {one.name: one.metadata["help"] for one in fields(CompareOptions)}
    for name, keys in (
        ("scenario", BUILT_IN),
        ("policy", [one.name for one in fields(Policy)]),
        ("sweep", _SWEEPS),
    ):
        assert ", ".join(keys) in helps[name]


@pytest.mark.slow
def test_methods_without_a_limit_on_columns_are_not_bound_by_that_of_exact():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 2001))).add_prefix("g")
    table["y"] = np.arange(24) % 2
    options = CompareOptions.from_keywords(data=table, label="y", methods=["fedavg"])
    assert len(load_inputs(options).settings.schema.columns) == 2001
    with pytest.raises(InputError, match="limit of method exact"):
        compare(data=table, label="y", seeds=1)
