"""A coordinator and hospitals, set up and driven through the `pateraser` command."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from types import SimpleNamespace

import pandas as pd

from pateraser_fl import load_settings, read_cohort
from pateraser_fl.cli.main import main
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.learning.shard import ShardId
from simulations.studies.deployment import retrained
from tests.cohorts import small_cohort, without

SHARDS = {"north": 2, "south": 1}


def pateraser(*words):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, words)))
    facts = json.loads(out.getvalue()) if "--json" in words and status < 2 else None
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue(), json=facts)


def succeeded(outcome):
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome


def refused(outcome, words):
    assert outcome.status == 2 and words in outcome.err.partition("error: ")[2], (
        outcome.out + outcome.err
    )


def write_table(path, cohort):
    table = pd.DataFrame(cohort.features, columns=cohort.schema.feature_names)
    table.assign(id=cohort.ids, outcome=cohort.labels).to_csv(path, index=False)
    return path


def files_holding(folder, needle):
    return [
        path.name for path in folder.rglob("*") if path.is_file() and needle in path.read_bytes()
    ]


class Consortium:
    """Hospital north has the even patients in two shards, and south the odd ones in one."""

    def __init__(self, root, *flags):
        self.root, self.folder = root, root / "coordinator"
        example = write_table(root / "example.csv", small_cohort(seed=9))
        succeeded(
            self.coordinator("init", "--data", example, "--label", "outcome", "--id", "id", *flags)
        )
        cohort = small_cohort()
        for name, shards in SHARDS.items():
            succeeded(self.set_up(name, cohort.take(cohort.sites == name), "--shards", shards))
        succeeded(self.admit(*SHARDS))

    def coordinator(self, command, *words):
        return pateraser("coordinator", command, self.folder, *words)

    def hospital(self, command, name, *words):
        return pateraser("hospital", command, self.root / name, *words)

    def set_up(self, name, cohort, *flags):
        table, invitation = (
            write_table(self.root / f"{name}.csv", cohort),
            self.folder / "invitation.toml",
        )
        return self.hospital(
            "init", name, "--invitation", invitation, "--name", name, "--data", table, *flags
        )

    def admit(self, *names, flags=()):
        files = (self.root / name / "public-keys.toml" for name in names)
        return self.coordinator("admit", *files, *flags)

    def file_erasure(self, name, *ids):
        return succeeded(self.hospital("erase", name, *ids, "--json")).json

    def erase(self, name, *ids):
        """File an erasure, carry it out, and return its ticket."""
        filed = self.file_erasure(name, *ids)
        succeeded(self.coordinator("erase", filed["request"]))
        return filed["ticket"]

    def status(self):
        return succeeded(self.coordinator("status", "--no-check", "--json")).json

    def back_up(self, name):
        """Copy a party's store. Returns a function that puts the copy back."""
        (store,) = (self.root / name).glob("*.db")
        return partial(store.write_bytes, store.read_bytes())

    def secret(self, name):
        return HospitalFolder(self.root / name).store.facts()["secret"]

    def update_bytes(self, shard):
        """The first row of R_k in a shard's current update."""
        site, number = shard.split("/")
        update = CoordinatorFolder(self.folder).store.load().updates[ShardId(site, int(number))]
        return update.arrays["scatter"][0].tobytes()

    def in_process(self, *erased, sites=tuple(SHARDS)):
        """The digest of a fresh training in one process, on the hospitals' files without those patients."""
        settings = load_settings(self.folder / "settings.toml")
        cohort = read_cohort(
            [self.root / f"{name}.csv" for name in sites], schema=settings.schema
        ).cohort
        hospitals = [HospitalFolder(self.root / name) for name in sites]
        return retrained(without(cohort, *erased), settings, hospitals).sha256
