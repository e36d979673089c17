"""A folder under a random mix of all that a hospital does, checked against a plain dictionary."""

import itertools
import random
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pateraser_fl import StorageError, StoredFederation, load_settings
from pateraser_fl.cli.main import main
from pateraser_fl.storage.database import Records
from tests.cohorts import retrained_digest, small_cohort, with_follow_up
from tests.folders import Command, found_in, lose_rows, write_csv

SITES = ("north", "south", "west")
PEOPLE = small_cohort(96, SITES)
PEOPLE = replace(PEOPLE, features=PEOPLE.features.round(4))
PEOPLE.ids[:] = [f"{number:05d}" if number % 2 else f"Ab{number}" for number in range(len(PEOPLE))]
FOLLOWED = with_follow_up(PEOPLE, rate=0.2)
FOLLOWED.times.round(4, out=FOLLOWED.times)
SPELLINGS = (
    str,
    str.upper,
    lambda id_: id_.lstrip("0"),
    lambda id_: f"{int(id_)}.0" if id_.isdigit() else id_,
)


class Hospitals:
    """`known` is the truth: by patient, "stored" or "erased"; anyone else is absent."""

    failures = 0

    def __init__(self, run, seed, method, people):
        self.people = people
        self.run, self.chance = run, random.Random(seed)
        self.known, self.sites = dict.fromkeys(self.people.ids[:60], "stored"), set(SITES)
        flags = ("--label", "outcome", "--id", "id", "--site", "site", "--shards", 2, "--opt-in")
        if people.schema.time:
            flags += ("--time", "years", "--carry", "treatment,ward")
        run(
            "init",
            "f",
            "--data",
            write_csv("all.csv", self.rows(self.known)),
            *flags,
            "--method",
            *method.split(),
        )
        run("export", "f", "--out", "saved")
        self.settings = load_settings("saved/settings.toml")
        self.back_up()

    def back_up(self):
        shutil.rmtree("backup", ignore_errors=True)
        shutil.copytree("f", "backup")
        self.backed_up = (self.known, set(self.sites))

    def restore(self):
        """Later additions and removals are lost. Whoever is erased or withdrawn stays so."""
        model = self.run.json("status", "f")["model_sha256"]
        shutil.rmtree("f")
        shutil.copytree("backup", "f")
        status = main(["export", "f", "--out", "out", "--json"])
        printed = self.run._capsys.readouterr()
        assert "was restored" in printed.err if status else model in printed.out
        known, sites = self.backed_up
        gone = sites - self.sites
        self.known = known | dict.fromkeys(self.having("erased"), "erased")
        for site in gone:
            self.known = self.without_site(site)
        self.sites = sites - gone
        self.run("resume", "f")

    def rows(self, ids):
        return self.people.take(np.isin(self.people.ids, list(ids)))

    def having(self, state):
        return sorted(id_ for id_, own in self.known.items() if own == state)

    def digest(self, known):
        return retrained_digest(
            self.rows(id_ for id_ in known if known[id_] == "stored"), self.settings
        )

    def attempt(self, words, after, sites=None):
        """Run a change, often on a disk that fills. That changes nothing, and it can be repeated."""
        before = self.run.json("status", "f")
        with full_disk(self.chance.choice([None, self.chance.randrange(16)])):
            status = main([*map(str, words)])
        printed = self.run._capsys.readouterr()
        if status:
            assert (status, printed.out) == (2, "") and "disk is full" in printed.err
            assert self.run.json("status", "f") == before
            self.failures += 1
            self.run(*words)
        self.known, self.sites = after, sites or self.sites

    def erase(self):
        ids = self.chance.sample(self.having("stored"), 2)
        self.attempt(["erase", "f", *ids], self.known | dict.fromkeys(ids, "erased"))

    def remove(self):
        ids = self.chance.sample(self.having("stored"), 2)
        self.attempt(
            ["remove", "f", *ids],
            {id_: state for id_, state in self.known.items() if id_ not in ids},
        )

    def add(self):
        """An export of everyone seen before, respelled, and of others."""
        rows = self.rows({*self.known, *self.chance.sample(list(self.people.ids), 50)})
        respell, back = (
            self.chance.choice(SPELLINGS),
            self.having("erased")[: self.chance.randrange(2)],
        )
        typed = [respell(id_) if id_ in self.known and id_ not in back else id_ for id_ in rows.ids]
        write_csv("next.csv", replace(rows, ids=np.array(typed, object)))
        words = [
            "add",
            "f",
            "--data",
            "next.csv",
            "--rejoin",
            ",".join(SITES),
            *["--readmit"] * len(back),
            *back,
        ]
        after = dict.fromkeys(rows.ids, "stored") | self.known | dict.fromkeys(back, "stored")
        status = main([*words, "--dry-run"])
        assert not status or "--respelled" in self.run._capsys.readouterr().err
        self.run._capsys.readouterr()
        self.attempt([*words, *["--respelled", "same"] * bool(status)], after, set(SITES))
        self.run("opt-in", "f", "--all")

    def without_site(self, site):
        theirs = set(self.people.ids[self.people.sites == site])
        return {
            id_: state
            for id_, state in self.known.items()
            if state == "erased" or id_ not in theirs
        }

    def withdraw(self):
        if len(self.sites) == len(SITES):
            site = self.chance.choice(SITES)
            self.attempt(["withdraw", "f", site], self.without_site(site), self.sites - {site})

    def damage(self):
        if len(self.sites) == len(SITES):
            site = self.chance.choice(SITES)
            lose_rows("f", site)
            assert "NOT VERIFIED" in self.run("verify", "f", status=1)
            self.run.error("export", "f", "--out", "out")
            self.sites.remove(site)
            self.known = self.without_site(site)
            self.run("withdraw", "f", site, "--damaged")

    def check(self):
        if self.people.schema.time:
            stored = np.isin(self.people.ids, self.having("stored"))
            gone = self.people.take(~stored)
            assert not found_in(Path("f"), [ward.encode() for ward in gone.carried[:, 1]])
            with StoredFederation.open("f") as federation:
                rows = federation.training_rows()
            kept = self.people.take(stored)
            assert dict(zip(rows.carried[:, 1], rows.times, strict=True)) == dict(
                zip(kept.carried[:, 1], kept.times, strict=True)
            )
        assert self.run.json("verify", "f")["model_sha256"] == self.digest(self.known)
        found = self.run.json(
            "similar", "f", "--data", "query.csv", "--site-name", "north", "-k", 200
        )
        assert sorted(match["id"] for match in found["queries"][0]["matches"]) == self.having(
            "stored"
        )


@contextmanager
def full_disk(after):
    """Every write of a record fails once that many have succeeded; None for a disk that stays free."""
    put, count = Records.__setitem__, itertools.count()

    def failing(*arguments):
        if next(count) >= after:
            raise StorageError("The disk is full.")
        put(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        if after is not None:
            patch.setattr(Records, "__setitem__", failing)
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "method", "people"),
    [
        (0, "exact", PEOPLE),
        (1, "exact", FOLLOWED),
        (2, "fedavg --set rounds=2", PEOPLE),
        (3, "curves", FOLLOWED),
    ],
    ids=["exact", "exact with times", "fedavg", "curves with times"],
)
def test_no_erased_patient_returns_and_every_verdict_is_true(
    capsys, tmp_path, monkeypatch, seed, method, people
):
    monkeypatch.chdir(tmp_path)
    write_csv("query.csv", PEOPLE.take(np.array([0])))
    hospitals = Hospitals(Command(capsys), seed, method, people)
    steps = (
        ["erase"] * 5
        + ["add"] * 4
        + ["remove", "withdraw", "damage", "back_up"] * 2
        + ["restore"] * 4
    )
    for step in hospitals.chance.sample(steps, len(steps)):
        getattr(hospitals, step)()
        hospitals.check()
    assert hospitals.failures
