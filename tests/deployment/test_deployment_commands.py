"""The commands and both apps' logic, with an in-process grid in place of the SuperLink."""

import shutil
import stat
import tomllib
import zipfile
from io import BytesIO
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk

from pateraser_fl import (
    Exact,
    InputError,
    TrainingError,
    load_model,
    load_settings,
)
from pateraser_fl.cli import coordinator_commands
from pateraser_fl.deployment import proxy
from pateraser_fl.deployment.addresses import Address, free_ports
from pateraser_fl.deployment.flower_app import PROJECT_FILE
from pateraser_fl.deployment.proxy import proxy_configuration
from pateraser_fl.deployment.superlink import FOLDER_VARIABLE
from tests.cohorts import small_cohort
from tests.deployment.consortium import Consortium, pateraser, refused, succeeded, write_table
from tests.deployment.stand_in import StandIn

PROJECT = Path(__file__).parents[2]


def test_training_gives_the_model_of_one_process(consortium, monkeypatch):
    StandIn(consortium).install(monkeypatch)
    trained = succeeded(consortium.coordinator("train", "--json")).json
    assert trained["model_sha256"] == consortium.in_process()


def test_requests_of_two_hospitals_share_a_round_and_a_repeat_changes_nothing(consortium, link):
    ids = [f"patient-{number:04d}" for number in range(0, 16, 2)]
    (listed := consortium.root / "ids.txt").write_text("\n".join(ids[1:]))
    north = consortium.file_erasure("north", ids[0], "--ids-file", listed)
    south = consortium.file_erasure("south", "patient-0001")
    assert north["shard"] == "north/0,1"
    assert (
        f"pateraser coordinator erase DIR {north['request']}"
        in consortium.hospital("status", "north").out
    )
    first = succeeded(
        consortium.coordinator("erase", north["request"], south["request"], "--json")
    ).json
    assert first["model_sha256"] == consortium.in_process(*ids, "patient-0001")
    assert [one["shards"] for one in first["receipts"]] == [["north/0", "north/1"], ["south/0"]]
    assert (
        consortium.coordinator("erase", north["request"], south["request"], "--json").json == first
    )
    status = consortium.hospital("status", "north", "--json").json
    assert (status["patients"], status["pending"]) == (92, [])


def test_a_silent_node_can_be_left_out_while_its_request_stays_pending(consortium, link):
    request, link.mute = consortium.file_erasure("south", "patient-0001")["request"], {"south"}
    waiting = consortium.coordinator("erase", request, "--timeout", 70, "--wait", 3)
    assert (
        waiting.status == 1
        and "no reply came in time" in waiting.out
        and consortium.in_process() in waiting.out
    )
    assert (link.limits.wait, link.limits.timeout) == (3, 70)
    refused(consortium.coordinator("export", "--out", consortium.root / "model.npz"), "pending")
    left_out = consortium.coordinator("resume", "--leave-out", "--json")
    odd = [f"patient-{number:04d}" for number in range(1, 200, 2)]
    assert (left_out.status, left_out.json["model_sha256"]) == (1, consortium.in_process(*odd))
    link.mute = set()
    succeeded(consortium.coordinator("resume"))
    succeeded(consortium.coordinator("export", "--out", consortium.root / "model.npz"))
    assert load_model(consortium.root / "model.npz").sha256 == consortium.in_process("patient-0001")


def test_a_mistyped_ticket_can_be_cancelled_and_a_real_one_cannot(consortium, link):
    real, link.down = consortium.file_erasure("south", "patient-0001"), {"south"}
    assert consortium.coordinator("erase", f"south/0:{'0' * 16}", real["request"]).status == 1
    refused(consortium.coordinator("cancel", "0" * 16), "may be a real request")
    link.down = set()
    assert "was not filed for this shard" in consortium.coordinator("resume").out
    refused(consortium.coordinator("cancel", real["ticket"]), "may be a real request")
    succeeded(consortium.coordinator("cancel", "0" * 16))
    assert consortium.coordinator("resume", "--json").json["model_sha256"] == consortium.in_process(
        "patient-0001"
    )


def test_one_wrong_request_files_none_and_an_id_is_not_repeated(consortium, link):
    real = consortium.file_erasure("south", "patient-0001")["request"]
    refused(consortium.coordinator("erase", real, f"east/0:{'0' * 16}"), "no shard east/0")
    refused(outcome := consortium.coordinator("erase", real, "patient-0001"), "SITE/SHARD:TICKET")
    assert "patient-0001" not in outcome.err and consortium.status()["pending"] == []


def test_a_hospital_joins_later_and_withdraws(consortium, link):
    succeeded(consortium.set_up("St Mary's: east", small_cohort(60, ("any",), seed=3)))
    succeeded(consortium.admit("St Mary's: east"))
    joined = succeeded(consortium.coordinator("train", "--json")).json
    assert [(one["kind"], one["shards"]) for one in joined["receipts"]] == [
        ("join", ["St Mary's: east/0"])
    ]
    request = consortium.file_erasure("St Mary's: east", "patient-0001")["request"]
    assert succeeded(consortium.coordinator("erase", request, "--json")).json[
        "model_sha256"
    ] not in (
        joined["model_sha256"],
        consortium.in_process(),
    )
    refused(consortium.coordinator("withdraw", "nort"), "did you mean 'north'")
    assert (
        consortium.in_process()
        in succeeded(consortium.coordinator("withdraw", "St Mary's: east")).out
    )
    assert len(consortium.status()["nodes"]) == 3
    assert "Nothing needed a round" in consortium.coordinator("train").out


def test_adding_an_old_export_brings_an_erased_patient_back_only_when_told(consortium, link):
    succeeded(
        consortium.coordinator("erase", consortium.file_erasure("south", "patient-0001")["request"])
    )
    for flags, skipped, erased in (([], 1, ["patient-0001"]), (["--readmit"], 0, [])):
        added = consortium.hospital(
            "add", "south", "--data", consortium.root / "south.csv", "--json", *flags
        ).json
        assert (added["added"], added["skipped"]) == (100 - skipped, skipped)
        assert (
            consortium.in_process(*erased)
            in succeeded(consortium.coordinator("add", added["request"])).out
        )


def test_a_new_version_of_the_method_is_never_mixed_with_the_old(consortium, link, monkeypatch):
    monkeypatch.setattr(Exact, "version", Exact.version + 1)
    secret, link.down = consortium.secret("north"), {"south"}
    outcome = consortium.coordinator("upgrade", "--json").json
    assert [one["waiting"] for one in outcome["pending"]] == [["south/0"]] and not outcome[
        "model_sha256"
    ]
    link.down = set()
    assert consortium.in_process() in succeeded(consortium.coordinator("resume")).out
    assert consortium.secret("north") == secret


def test_a_node_cannot_answer_for_another_shard(consortium, link):
    request, link.serves = (
        consortium.file_erasure("south", "patient-0001")["request"],
        {"south": "north"},
    )
    assert "this node is shard north/0, not south/0" in consortium.coordinator("erase", request).out


def test_the_run_configuration_trains_and_a_pending_request_fails_the_run(
    consortium, monkeypatch, capsys
):
    link = StandIn(consortium)
    with pytest.raises(InputError, match="pateraser coordinator start"):
        link.run()
    monkeypatch.setenv(FOLDER_VARIABLE, str(consortium.folder))
    link.run(action="train")
    assert f"model_sha256: {consortium.in_process()}" in capsys.readouterr().out
    request, link.down = consortium.file_erasure("south", "patient-0001"), {"south"}
    named = {"shard": request["shard"], "ticket": request["ticket"]}
    for config, words in (({"action": "erse"}, "did you mean 'erase'"), (named, "takes no shard")):
        with pytest.raises(InputError, match=words):
            link.run(**config)
    with pytest.raises(TrainingError, match="Not all is done"):
        link.run(action="erase", wait=0, **named)
    assert f"pending: erase {request['ticket']}" in capsys.readouterr().out


def test_a_request_is_kept_while_the_superlink_is_not_running(consortium):
    refused(consortium.coordinator("train"), "filed but pending")
    status = consortium.status()
    assert (status["running"], [one["kind"] for one in status["pending"]]) == (False, ["train"])
    assert "pateraser coordinator resume" in consortium.coordinator("status").out


def test_admission_refuses_other_settings_and_other_or_copied_keys_by_name(consortium):
    invitation = consortium.folder / "invitation.toml"
    invitation.write_text(invitation.read_text().replace("seed = 0", "seed = 1"))
    succeeded(consortium.set_up("east", small_cohort(40, ("east",))))
    refused(consortium.admit("north", "east"), "Hospital 'east' has other settings")
    succeeded(consortium.admit("south"))
    south, keys = (
        (consortium.root / "south" / "public-keys.toml").read_text(),
        consortium.root / "keys.toml",
    )
    for text, words in (
        (south.replace('"south"', '"west"'), "'west' has another hospital's key"),
        (south.replace('"south"', '"north"'), "'north' is admitted with other keys"),
        (south.replace("AAAA", "A", 1), "A key is damaged"),
        (invitation.read_text(), "this should be the public-keys.toml"),
    ):
        keys.write_text(text)
        refused(consortium.coordinator("admit", keys), words)
    assert len(consortium.status()["nodes"]) == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "paper"], "cannot run on separate machines"),
        (["--address", "example.org"], "is not HOST:PORT"),
        (["--address", "example.org; include x:80"], "is not HOST:PORT"),
        (["--address", "example.org:8000"], "cannot share a port"),
        (["--port", "70000"], "from 1 to 65535"),
    ],
)
def test_a_bad_set_up_leaves_no_folder(tmp_path, flags, words):
    table = write_table(tmp_path / "example.csv", small_cohort())
    refused(
        pateraser(
            "coordinator",
            "init",
            tmp_path / "new",
            "--data",
            table,
            "--label",
            "outcome",
            "--id",
            "id",
            *flags,
        ),
        words,
    )
    assert not (tmp_path / "new").exists()


def test_saved_settings_and_the_number_of_shards_reach_the_hospitals(consortium):
    saved, consortium.folder = consortium.folder / "settings.toml", consortium.root / "second"
    refused(consortium.coordinator("init"), "--data")
    flags = ("--settings", saved, "--shards", 3, "--seed", 5, "--port", free_ports(1)[0])
    succeeded(consortium.coordinator("init", *flags))
    succeeded(consortium.set_up("east", small_cohort(60, ("east",))))
    succeeded(consortium.admit("east"))
    settings = load_settings(consortium.folder / "settings.toml")
    assert (settings.shards, settings.seed, settings.schema) == (
        {"east": 3},
        5,
        load_settings(saved).schema,
    )


def test_wrong_folders_and_ids_are_refused_and_nothing_is_overwritten(consortium):
    refused(consortium.set_up("north", small_cohort(40, ("north",))), "is in use")
    refused(consortium.hospital("status", "coordinator"), "is no hospital's folder")
    refused(
        pateraser("coordinator", "status", consortium.root / "north"), "is no coordinator's folder"
    )
    refused(
        consortium.hospital("erase", "north", "patient-0000", "patient-0001"), "There is no patient"
    )
    status = consortium.hospital("status", "north", "--json").json
    assert (status["patients"], status["pending"]) == (100, [])


def test_only_the_owner_can_read_the_folders(consortium):
    paths = [
        path for name in ("coordinator", "north") for path in (consortium.root / name).rglob("*")
    ]
    assert {"server.key", "node-1", "site.db"} <= {path.name for path in paths}
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_the_proxy_listens_publicly_only_for_a_public_address():
    superlink = Address("127.0.0.1", 8000)
    assert "listen 8443 ssl;" in proxy_configuration(Address("example.org", 8443), superlink)
    assert "listen 127.0.0.1:8443 ssl;" in proxy_configuration(
        Address("localhost", 8443), superlink
    )


def test_the_projects_app_has_the_keys_of_a_deployments():
    ours, deployed = (
        tomllib.loads(text)["tool"]["flwr"]["app"]
        for text in ((PROJECT / "pyproject.toml").read_text(), PROJECT_FILE)
    )
    assert ours["config"].items() > deployed["config"].items()
    assert ours["fab-include"] == deployed["fab-include"]


@pytest.mark.filterwarnings("ignore:GitWildMatchPattern")
def test_the_bundle_holds_no_data_or_results(tmp_path):
    def bundled():
        return set(zipfile.ZipFile(BytesIO(build_fab_from_disk(tmp_path))).namelist()) - {
            ".info/CONTENT"
        }

    project = Path(shutil.copy(PROJECT / "pyproject.toml", tmp_path))
    planted = {
        "out/results.json",
        "out/settings.toml",
        "patients.jsonl",
        "notes.md",
        "pateraser_fl/rows.py",
    }
    for name in planted:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("patient-0001")
    assert bundled() == {"pyproject.toml"}
    project.write_text(project.read_text().replace("fab-include", "# fab-include"))
    assert bundled() == {"pyproject.toml", *planted}


@pytest.mark.slow
def test_without_nginx_a_public_superlink_starts_only_when_told_to(tmp_path, monkeypatch):
    port, public = free_ports(2)
    consortium, watched = (
        Consortium(tmp_path, "--port", port, "--address", f"localhost:{public}"),
        [],
    )
    monkeypatch.setattr(proxy, "find_nginx", lambda: None)
    refused(consortium.coordinator("start"), "apt install nginx-light")

    def watch(processes):
        watched.extend(process.name for process in processes)
        refused(consortium.coordinator("start", "--no-proxy"), f"Cannot use port {port}")
        raise KeyboardInterrupt

    monkeypatch.setattr(coordinator_commands, "watch", watch)
    succeeded(consortium.coordinator("start", "--no-proxy"))
    assert watched == ["The SuperLink"] and (consortium.folder / "nginx.conf").exists()
    assert not consortium.status()["running"]


def test_nginx_gets_only_the_options_of_version_1_18(monkeypatch):
    monkeypatch.setattr(proxy, "find_nginx", lambda: "nginx")
    assert [word for word in proxy.proxy_command(Path("hub")) if word.startswith("-")] == [
        "-p",
        "-c",
    ]
