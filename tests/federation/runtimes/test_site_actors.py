"""Sites whose rows are held by Ray actors, on a cluster of two nodes."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from pateraser_fl import (
    InputError,
    RayFederation,
    ReadOptions,
    Rows,
    Schema,
    Settings,
    StorageError,
    UnsupportedError,
    load_method,
    read_cohort,
)
from pateraser_fl.children import kill
from pateraser_fl.settings_file import settings_toml
from pateraser_fl.storage.versions import without_scale
from simulations.hospitals import Hospital, generate_cohort
from simulations.run import main
from tests.cohorts import digest, retrained_digest, small_cohort, with_follow_up, without
from tests.folders import write_csv

ray = pytest.importorskip("ray", reason='needs Ray: pip install ".[ray]"')
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.slow]

OPENED = []
sys.addaudithook(lambda event, given: event == "open" and OPENED and OPENED.append(str(given[0])))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    from pateraser_fl.federation.runtimes.ray_session import loopback_cluster

    folder = tmp_path_factory.mktemp("sites")
    cohort = generate_cohort(
        [Hospital("north", 700, missing=0.1), Hospital("south", 200)], repeat_visits=0.3
    )
    frame = pd.DataFrame(cohort.features, columns=cohort.schema.feature_names)
    for name, own in frame.assign(id=cohort.ids, y=cohort.labels).groupby(cohort.sites):
        own.to_csv(folder / f"{name}.csv", index=False)
    files = [folder / "north.csv", folder / "south.csv"]
    cohort = read_cohort(files, ReadOptions(label="y", id="id")).cohort
    settings = Settings(cohort.schema, shards_per_site=2)
    (folder / "settings.toml").write_text(
        settings_toml(replace(settings, test_share=0.2)), encoding="utf-8"
    )
    flags = ["--data", *map(str, files), "--settings", str(folder / "settings.toml"), "--json"]
    with loopback_cluster(2):
        yield SimpleNamespace(files=files, cohort=cohort, settings=settings, flags=flags)


def refusal(kind, action, *arguments):
    with pytest.raises(kind) as raised:
        action(*arguments)
    return str(raised.value)


def stored_ids(federation, site):
    return set(federation.actors.at(site, lambda own: own.training_rows().ids))


def lose_actor(federation, site):
    """End its process, as a lack of memory would. After `ray.kill` it might still answer a call."""
    kill([psutil.Process(federation.actors.at(site, lambda _: os.getpid()))])


@pytest.fixture(scope="module")
def story(sites):
    """Erase a patient, lose their site's actor, ask for another erasure there, and restart it."""
    seen = SimpleNamespace()
    with RayFederation.from_files(sites.files, sites.settings) as federation:
        federation.train()
        seen.places = list(
            federation.actors.each(lambda _: (os.getpid(), ray.get_runtime_context().get_node_id()))
        )
        seen.first, seen.after_first = federation.erase("P00003"), digest(federation)
        seen.again = refusal(InputError, federation.erase, "P00003")
        seen.misspelt = refusal(InputError, federation.erase, "p00004")
        seen.rows = refusal(UnsupportedError, federation.training_rows)

        lose_actor(federation, "north")
        seen.bare = refusal(StorageError, federation.erase, "P00005")
        seen.lost, seen.while_lost = federation.erase("north:P00005"), digest(federation)
        seen.elsewhere = federation.erase("south:P00705")

        original = sites.files[0].read_text()
        sites.files[0].write_text(original.replace("P00009", "P00009x"))
        seen.changed = refusal(InputError, federation.restart_site, "north")
        sites.files[0].write_text(original)
        federation.restart_site("north")
        seen.ids = stored_ids(federation, "north")
        seen.resumed, seen.after_restart = federation.run_pending(), digest(federation)
        with federation.from_scratch() as fresh:
            fresh.train()
            seen.from_scratch = digest(fresh)
        federation.withdraw_site("south")
        seen.withdrawn = digest(federation)
    return seen


def test_each_site_has_a_process_of_its_own_and_the_nodes_share_them(story):
    processes, nodes = zip(*story.places, strict=True)
    assert len({*processes, os.getpid()}) == 3 and len(set(nodes)) == 2
    assert "stay in their Ray actors" in story.rows


def test_an_erasure_asks_one_client_and_equals_retraining_in_one_process(story, sites):
    assert len(story.first.contacted) == 1 and story.first.receipts
    assert story.after_first == retrained_digest(without(sites.cohort, "P00003"), sites.settings)
    assert "already erased" in story.again and "there is 'P00004'" in story.misspelt


def test_a_lost_actor_leaves_the_request_pending_and_the_other_sites_working(story):
    assert not story.lost.receipts and story.while_lost == story.after_first
    assert [one.reason for one in story.lost.pending] == ["The Ray actor of site north is lost"]
    assert len(story.elsewhere.receipts) == len(story.elsewhere.pending) == 1
    assert "Nothing was filed" in story.bare and "SITE:ID" in story.bare


def test_a_new_actor_brings_no_erased_patient_back_and_completes_the_request(story, sites):
    left = without(sites.cohort, "P00003", "P00005", "P00705")
    assert story.ids == set(left.ids[left.sites == "north"])
    assert [one.ticket for one in story.resumed.receipts] == [story.lost.pending[0].id]
    assert story.after_restart == story.from_scratch == retrained_digest(left, sites.settings)
    assert story.withdrawn == retrained_digest(left.take(left.sites == "north"), sites.settings)


def test_a_file_that_has_changed_is_refused(story):
    assert "has changed since it was first read" in story.changed


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(one) for key, one in value.items() if "seconds" not in key}
    return list(map(without_times, value)) if isinstance(value, list) else value


def test_the_command_reports_what_it_does_in_process_without_seeing_a_row(
    sites, tmp_path, capsys, monkeypatch
):
    flags = [
        *sites.flags,
        "--method",
        "curves",
        "--erase",
        "P00003",
        "--erase-random",
        "2",
        "--batch",
        "3",
    ]
    flags += ["--max-queries", "5"]  # so few that each site sends only a shortlist
    assert main([*flags, "--out", str(tmp_path / "local")]) == 0
    expected = json.loads(capsys.readouterr().out)

    def arrived(rows, state):
        raise AssertionError("rows reached the command")

    monkeypatch.setattr(Rows, "__setstate__", arrived, raising=False)
    OPENED.append("")
    try:
        assert main([*flags, "--out", str(tmp_path / "ray"), "--runtime", "ray"]) == 0
    finally:
        opened, OPENED[:] = set(OPENED), []
    assert sites.flags[-2] in opened and not opened & set(map(str, sites.files))
    assert expected["equals_retrain"] and expected["site_results"][0]["pooled"]
    unchecked = {"same_schema": None, "schema_changes": []}  # that would need all the rows
    assert without_times(json.loads(capsys.readouterr().out)) == without_times(expected) | unchecked


def test_settings_without_a_scale_get_the_one_that_the_whole_table_gives(sites):
    schema = Schema.from_dict(without_scale(sites.settings.schema.to_dict()))
    settings = Settings(schema, shards={"north": 1})
    with RayFederation.from_files(sites.files, settings) as federation:
        federation.train()
        assert federation.settings == settings.with_sites(sites.cohort) != settings
        assert federation.settings.mask_levels.keys() == {"north", "south"}
        assert digest(federation) == retrained_digest(sites.cohort, settings)


def test_times_and_carried_columns_give_the_model_of_one_process(sites, tmp_path):
    made = with_follow_up(small_cohort(400))
    files = [
        write_csv(tmp_path / f"{name}.csv", made.take(at), site_column=False)
        for name, at in made.positions_by_site().items()
    ]
    roles = ReadOptions(label="outcome", id="id", time="years", carry=("treatment", "ward"))
    cohort = read_cohort(files, roles).cohort
    settings = Settings(Schema.from_dict(without_scale(cohort.schema.to_dict())))
    with RayFederation.from_files(files, settings) as federation:
        federation.train()
        assert federation.settings == settings.with_sites(cohort)
        assert federation.settings.schema.baseline and federation.erase("patient-0002").receipts
        remaining = without(cohort, "patient-0002")
        assert digest(federation) == retrained_digest(remaining, federation.settings)
        files[0].write_text(files[0].read_text().replace("placebo", "drug", 1))
        assert "has changed" in refusal(InputError, federation.from_scratch)


def test_the_check_against_retraining_fails_for_a_method_that_does_not_erase(sites):
    settings = replace(sites.settings, method=load_method("ignore"))
    with RayFederation.from_files(sites.files[1:], settings) as federation:
        federation.train()
        assert federation.erase("P00705").receipts
        with federation.from_scratch() as fresh:
            fresh.train()
            assert digest(fresh) != digest(federation)
        lose_actor(federation, "hospital")
        assert "withdraw the site" in refusal(UnsupportedError, federation.restart_site, "hospital")


def test_a_frozen_actor_leaves_the_request_pending_and_downdate_gets_no_new_one(sites):
    settings = replace(sites.settings, method=load_method("downdate"))
    with RayFederation.from_files(sites.files, settings) as federation:
        federation.train()
        before = digest(federation)
        frozen = psutil.Process(federation.actors.at("north", lambda _: os.getpid()))
        federation.actors.by_site["north"].timeout = 1
        frozen.suspend()
        try:
            outcome = federation.erase("north:P00005")
        finally:
            kill([frozen])
        assert (outcome.receipts, len(outcome.pending), digest(federation)) == ((), 1, before)
        assert "open request" in refusal(UnsupportedError, federation.restart_site, "north")
        federation.withdraw_site("north")
        federation.run_pending()
        assert not federation.pending and digest(federation) != before


@pytest.mark.parametrize(
    ("more", "cause"), [(["--predict"], "--predict"), (["--method", "paper"], "method paper")]
)
def test_a_run_that_needs_one_table_says_why_before_it_reads_it(
    sites, more, cause, capsys, monkeypatch
):
    def stop(options):
        raise InputError("stopped")

    monkeypatch.setattr("simulations.run.load_scenario_inputs", stop)
    assert main([*sites.flags, "--runtime", "ray", *more]) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert "this process reads all the rows" in said and cause in said and "stopped" in said
