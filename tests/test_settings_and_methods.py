import json
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pateraser_fl import (
    Exact,
    Federation,
    InputError,
    Settings,
    load_method,
    load_settings,
    read_cohort,
)
from pateraser_fl.data.schema import FileFormat, SiteRules
from pateraser_fl.learning import determinism
from pateraser_fl.learning.determinism import draw, patient_keys
from pateraser_fl.settings import default_shards
from pateraser_fl.settings_file import (
    read_toml,
    settings_from_dict,
    settings_to_dict,
    settings_toml,
)
from tests.cohorts import small_cohort

SCHEMA = small_cohort(4).schema
STORED = Path(__file__).with_name("storage")


def test_hashes_are_the_same_in_every_release_and_on_every_platform():
    keys = patient_keys(["007", "7", "Zoë"], 3, "north")
    assert keys.tolist() == [11411654102378610472, 4848167311149393052, 7750227510522565753]
    assert draw(keys, "shard").tolist() == [
        0.5864127313007048,
        0.4819312117065536,
        0.9661214904524335,
    ]


def test_draws_are_uniform_and_independent_between_purposes():
    keys = patient_keys(map(str, range(20_000)), 0)
    test, shard = draw(keys, "test"), draw(keys, "shard")
    counts = np.histogram2d(test, shard, bins=5, range=[(0, 1), (0, 1)])[0]
    assert np.abs(counts - 800).max() < 4 * 800**0.5


def test_validation_patients_are_training_patients_and_test_patients_are_left_out():
    keys = patient_keys(map(str, range(5_000)), 0)
    testing, tuning = (
        Settings(SCHEMA, test_share=0.2),
        Settings(SCHEMA, test_share=0.2, validation=True),
    )
    assert testing.held_out(keys).mean() == pytest.approx(0.2, abs=0.02)
    assert not (tuning.trains_on(keys) & testing.held_out(keys)).any()
    assert tuning.trains_on(keys).mean() == pytest.approx(0.64, abs=0.02)


@pytest.mark.parametrize(
    ("patients", "shards"), [(3, 1), (3999, 1), (4000, 2), (39999, 10), (10**7, 20)]
)
def test_the_default_shards_follow_the_size_of_the_site(patients, shards):
    assert default_shards(patients) == shards


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_saved_settings_come_back_whole(tmp_path, encoding):
    settings = Settings(SCHEMA, Exact(min_patients=9), 4, {'St. "Märy"': 3}, None, True, 0.25)
    settings = replace(settings.with_sites(small_cohort(40)), mask_levels={'St. "Märy"': 1.5})
    assert settings.schema.scale.is_complete
    (tmp_path / "settings.toml").write_text(settings_toml(settings), encoding=encoding)
    assert load_settings(tmp_path / "settings.toml") == settings


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("sed = 1", "Key 'sed'"),
        ("seed = '1'", "Key 'seed'"),
        ("format = 99", "newer release"),
        ("test_share = 1.5", "test share must be"),
        ("mask_levels.north = 0.0", "mask level of north must be"),
        ("method_settings.signed = true", "has no setting 'signed'"),
        ("shards.north = 0", "at least 1 shard"),
        ("shards.north = 1000000", "over the limit"),
        ("method = 'exakt'", "did you mean 'exact'"),
        ("method_settings.min_patient = 3", "did you mean 'min_patients'"),
    ],
)
def test_a_wrong_edit_of_the_settings_is_refused_by_key(edit, message):
    with pytest.raises(InputError, match=message):
        settings_from_dict(settings_to_dict(Settings(SCHEMA)) | tomllib.loads(edit))


@dataclass(frozen=True, kw_only=True)
class Subclass(Exact):
    positive_share: float = 0.1


@pytest.mark.parametrize(
    ("name", "method"), [("exact", Exact()), (f"{__name__}:Subclass", Subclass(positive_share=0.5))]
)
def test_format_1_loses_the_settings_that_its_method_has_lost(name, method):
    table = read_toml(STORED / "format-1" / "anchors.toml") | {"method": name}
    table["method_settings"]["signed"] = True
    with pytest.warns(UserWarning, match="no anchors any more"):
        settings = settings_from_dict(table)
    assert settings.method == method and not settings.schema.scale.is_complete


def test_format_1_takes_its_scale_and_levels_from_the_rows():
    with pytest.warns(UserWarning, match="no anchors"):
        settings = load_settings(STORED / "format-1" / "anchors.toml")
    cohort = read_cohort(STORED / "format-1" / "patients.csv", schema=settings.schema).cohort
    assert Federation.create(cohort, settings).settings == load_settings(
        STORED / "format-2" / "settings.toml"
    )


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({}, ("independent", 100)),
        ({"method_settings": {}}, ("independent", 100)),
        ({"method_settings": {"noise": "correlated", "releases": 7}}, ("correlated", 7)),
        ({"method_settings": {}, "format": 2}, ("correlated", 10_000)),
    ],
)
def test_private_settings_of_format_1_keep_their_mechanism(edit, expected):
    method = settings_from_dict(read_toml(STORED / "format-1" / "private.toml") | edit).method
    assert (method.noise, method.releases) == expected


def test_a_methods_settings_are_read_from_text():
    assert load_method("exact", {"min-patients": " 12"}) == Exact(min_patients=12)
    with pytest.raises(InputError, match=r"Key 'min_patients'.*integer"):
        load_method("exact", {"min_patients": "many"})


@pytest.mark.parametrize(
    ("name", "message"),
    [("no_such_module:Mine", "Cannot import"), ("json:JSONDecoder", "not a subclass")],
)
def test_a_method_that_cannot_be_loaded_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_method(name)


def test_blas_has_one_thread_inside_the_pin_and_its_own_number_after():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["filepath"] in pinned}

    pinned = {library.filepath for library in determinism._blas()}
    with threadpool_limits(2):
        before = counts()
        with determinism.one_blas_thread():
            with determinism.one_blas_thread():
                assert counts() == {1}
            assert counts() == {1}
        assert counts() == before


def test_trusted_settings_come_back_whole_without_the_validator(monkeypatch):
    name = SCHEMA.columns[0].name
    rules = SiteRules({"old": name}, {name: ("0",)}, {name: {"low": "1"}}, {name: {"plus": 1.0}})
    schema = replace(
        SCHEMA.with_ranges({name: (0, 9)}), sites={"a": rules}, file=FileFormat(("x",), ";")
    )
    settings = Settings(schema, Exact(min_patients=9), 4, {"a": 3}, 2, True, 0.25)
    table = json.loads(json.dumps(settings_to_dict(settings)))
    assert settings_from_dict(table) == settings
    monkeypatch.setitem(sys.modules, "pydantic", None)
    assert settings_from_dict(table, trusted=True) == settings
    with pytest.raises(ImportError):
        settings_from_dict(table)


def test_a_users_method_may_be_an_object_or_a_class_with_settings_of_any_type():
    @dataclass(frozen=True)
    class Mine(Exact):
        weights: Any = None
        rate: float | None = 0.5

    weights = object()
    mine = load_method(Mine, {"weights": weights, "rate": "none"})
    assert mine == Mine(weights=weights, rate=None)
    assert load_method(mine) is mine
    assert load_method(mine, {"rate": "2"}) == Mine(weights=weights, rate=2.0)
