"""Federation folders for tests: making them, running commands on them, and searching their bytes."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from pateraser_fl import Settings, Update, read_cohort
from pateraser_fl.cli.main import main
from pateraser_fl.federation.stored import StoredFederation

FORMAT_1 = Path(__file__).with_name("storage") / "format-1"


def fixture_patients(federation):
    """The 60 patients of the committed folders."""
    return read_cohort(FORMAT_1 / "patients.csv", schema=federation.settings.schema).cohort


def sql(folder, script):
    with closing(sqlite3.connect(Path(folder, "federation.db"))) as connection:
        connection.executescript(script)


def lose_rows(folder, site):
    sql(folder, f"DELETE FROM records WHERE name GLOB 'site/{site}/rows/*'")


def make_folder(folder, cohort, **settings):
    """Train in `folder`, with two shards a site unless told. Returns the settings."""
    chosen = Settings(cohort.schema, **{"shards_per_site": 2, **settings})
    with StoredFederation.init(folder, cohort, chosen) as federation:
        return federation.settings


def write_csv(path, cohort, site_column=True):
    frame = pd.DataFrame(cohort.features.round(4), columns=cohort.schema.feature_names)
    frame = frame.assign(id=cohort.ids, outcome=cohort.labels)
    if cohort.times is not None:
        frame[cohort.schema.time] = cohort.times.round(4)
    if cohort.carried is not None:
        frame[list(cohort.schema.carried)] = cohort.carried
    (frame.assign(site=cohort.sites) if site_column else frame).to_csv(path, index=False)
    return path


class Command:
    """Runs `pateraser` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words, status=0):
        """Standard output, after checking the exit status."""
        returned, printed = main([*map(str, words)]), self._capsys.readouterr()
        assert returned == status, printed
        return printed.out

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status))

    def error(self, *words):
        """The message with which a command is refused: one line, unless it lists stops."""
        assert main([*map(str, words)]) == 2
        printed = self._capsys.readouterr().err.splitlines()
        lines = [
            line for line in printed if not line.startswith(("warning:", "settled:", "remark:"))
        ]
        assert lines[0].startswith("error: ")
        assert len(lines) == 1 or any(line.startswith(("    --", "- ")) for line in lines)
        return "\n".join(lines)


def shifted(update, shift):
    return Update.from_arrays(update.arrays | {"metric": update.arrays["metric"] + shift})


def contents(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def found_in(folder, needles):
    """Those of the byte strings that some file in the folder holds."""
    haystack = b"".join(contents(folder).values())
    return {needle for needle in needles if needle in haystack}


def value_bytes(*arrays):
    """The eight bytes of each value that is too irregular to occur by chance."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    return {value.tobytes() for value in values[np.isfinite(values) & (values != values.round(6))]}


def traces_of(cohort, settings, patient):
    """A patient's id, values, times, last carried text and public key."""
    own = cohort.take(cohort.ids == patient)
    follow_up = []
    if own.times is not None:
        follow_up = [*value_bytes(own.times), *map(str.encode, own.carried[:, -1])]
    return {
        *follow_up,
        patient.encode(),
        *value_bytes(own.features),
        *(key.tobytes() for key in settings.row_keys(own)),
    }
