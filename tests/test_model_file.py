import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import InputError, load_model
from pateraser_fl.model_file import save_model
from tests.cohorts import trained
from tests.data.clinic import clinic, read

STORED = Path(__file__).with_name("storage")
AS_WRITTEN = json.loads((STORED / "models.json").read_text())
"""Each committed model's digest and first point, as the release that wrote it gave them."""


@pytest.fixture
def saved(tmp_path):
    cohort = read(tmp_path, clinic()).cohort
    model = trained(cohort).model
    save_model(tmp_path / "model.npz", model, cohort.schema)
    return tmp_path / "model.npz", model, cohort


def test_a_loaded_model_transforms_a_file_a_frame_or_encoded_rows(saved):
    path, model, cohort = saved
    loaded, expected = load_model(path), model.transform(cohort.features)
    assert (loaded.sha256, loaded.schema) == (model.sha256, cohort.schema)
    frame = (
        pd.read_csv(path.with_name("clinic.csv"))
        .drop(columns=["outcome", "patient_id"])
        .iloc[:, ::-1]
    )
    for rows in (path.with_name("clinic.csv"), frame, cohort.features):
        np.testing.assert_array_equal(loaded.transform(rows), expected)
    np.testing.assert_allclose(loaded.transform(frame[9:10]), expected[9:10])
    with pytest.raises(InputError, match="no column 'age'"):
        loaded.transform(frame.drop(columns="age"))
    with pytest.raises(InputError, match="10 encoded columns"):
        loaded.transform(np.zeros((1, 8)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": np.array(4)}, "newer release"),
        ({"centre": np.zeros(10)}, "damaged"),
        ({"about": np.array("{}")}, "damaged"),
        ({"matrix": np.array([len], dtype=object)}, "damaged"),
    ],
)
def test_a_newer_changed_or_pickled_file_is_refused(saved, change, message):
    with np.load(saved[0], allow_pickle=False) as file:
        arrays = dict(file)
    np.savez(saved[0], **arrays | change)
    with pytest.raises(InputError, match=message):
        load_model(saved[0])


@pytest.mark.slow
def test_no_damaged_byte_gives_another_model_or_a_traceback(saved):
    path, model, _ = saved
    content, refused = path.read_bytes(), 0
    for at in range(0, len(content), 23):
        for damaged in (
            content[:at],
            content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                assert load_model(path).sha256 == model.sha256
            except InputError:
                refused += 1
    assert refused > len(content) // 23


@pytest.mark.parametrize("name", AS_WRITTEN)
def test_a_file_of_every_format_keeps_its_digest_and_its_points(name, tmp_path):
    loaded = load_model(STORED / name)
    point = loaded.transform(STORED / "format-1" / "patients.csv")[0]
    np.testing.assert_allclose(point, AS_WRITTEN[name]["point"], rtol=1e-12, atol=1e-14)
    assert loaded.schema.scale.is_complete == name.startswith("format-3")
    save_model(tmp_path / "again.npz", loaded.model, loaded.schema)
    assert loaded.sha256 == load_model(tmp_path / "again.npz").sha256 == AS_WRITTEN[name]["sha256"]


@pytest.mark.slow
def test_a_new_process_finds_the_encoders_of_the_built_in_methods():
    code = "import sys, pateraser_fl; print(*(pateraser_fl.load_model(one).sha256 for one in sys.argv[1:]))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *(STORED / one for one in AS_WRITTEN)], text=True
    )
    assert printed.split() == [one["sha256"] for one in AS_WRITTEN.values()]
