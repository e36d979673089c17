"""Images and arrays as input, from the array to the verdict."""

import gzip
import struct
from dataclasses import dataclass, replace

import numpy as np
import pytest

from pateraser_fl import InputError, ReadOptions, SavedModel, Settings, read_cohort
from pateraser_fl.cli.main import main as pateraser
from pateraser_fl.data.images import array_cohort
from pateraser_fl.findings import StopError
from simulations import run
from simulations.cohorts import datasets
from simulations.cohorts.planted import planted
from simulations.cohorts.splits import Split
from simulations.experiment import audit, compare
from simulations.options.commands import CompareOptions
from simulations.options.inputs import load_inputs
from simulations.report.document import Table
from simulations.unlearning.recovery import Continue

RANDOM = np.random.default_rng(0)
LABELS = np.arange(120) % 3
COLOUR = (RANDOM.integers(100, size=(120, 3, 6, 5)) * [[[1]], [[2]], [[0]]]).astype(np.uint8)
ONE = {"seeds": 1, "retrainings": 0, "erase_random": 1}


def test_each_layout_gives_the_same_flat_rows_with_one_scale_a_channel():
    first = array_cohort(COLOUR, LABELS)
    last = array_cohort(COLOUR.transpose(0, 2, 3, 1).tolist(), LABELS[:, None].astype(float))
    assert first.schema == last.schema and first.schema.shape == (3, 6, 5)
    assert (first.features == last.features).all()
    assert (first.features == COLOUR.reshape(120, -1)).all()
    spreads = first.schema.scale.spread.reshape(3, -1)
    assert [set(channel) for channel in spreads] == [{32}, {64}, {1}]
    assert array_cohort(COLOUR[:, 0], LABELS).schema.shape == (1, 6, 5)
    assert array_cohort(np.ones((2, 16, 4, 4)), [0, 1]).schema.shape == (16, 4, 4)


@pytest.mark.slow
def test_a_tensor_in_a_graph_is_an_array():
    torch = pytest.importorskip("torch")
    images = torch.tensor(COLOUR, dtype=torch.float32, requires_grad=True)
    assert (array_cohort(images, torch.tensor(LABELS)).features == COLOUR.reshape(120, -1)).all()


def test_thin_strokes_are_not_clipped():
    images = np.zeros((50, 28, 28))
    images[:, 10, 5:20] = np.linspace(100, 255, 15)
    cohort = array_cohort(images, np.arange(50) % 2)
    assert len(np.unique(Settings(cohort.schema).task().standardise(cohort.features))) == 16


def test_no_column_is_left_out_as_constant_id_or_leak():
    rows = np.column_stack([np.ones(120), np.arange(120), LABELS, RANDOM.normal(size=120)])
    result = compare(rows, LABELS, methods="exact", **ONE)
    assert result.models().unlearned.matrix.shape[0] == 4
    assert (result.json()["warnings"], result.runs.equals_retrain[0]) == ([], True)
    for data in ((rows.tolist(), list(LABELS)), array_cohort(rows, LABELS)):
        assert compare(data, methods="exact", **ONE).runs.model_sha256.equals(
            result.runs.model_sha256
        )
    assert "data=Cohort(120 rows, 4 columns)" in result._command


@pytest.mark.parametrize(
    ("rows", "labels", "words"),
    [
        (COLOUR, LABELS[1:], "120 rows"),
        (COLOUR, np.eye(3)[LABELS], "multi-label"),
        (COLOUR, LABELS / 2, "a fraction"),
        (COLOUR, [None, *LABELS[1:]], "missing"),
        (COLOUR, np.array(["", "a", "b"])[LABELS], "missing"),
        (COLOUR, LABELS * 0, "one class"),
        (COLOUR.astype(str), LABELS, "must be numbers"),
        (LABELS, LABELS, "shape (120,)"),
        (COLOUR[:0], [], "shape (0, 3"),
        (COLOUR * np.nan, LABELS, "NaN"),
        ([[np.inf], [0]], [0, 1], "infinite"),
        ([[1, 2], [3]], [0, 1], "one shape"),
    ],
)
def test_bad_arrays_are_refused(rows, labels, words):
    with pytest.raises(InputError) as error:
        compare((rows, labels))
    assert words in str(error.value)


def test_medmnists_parts_are_joined_and_that_is_said(tmp_path):
    parts = {"train": slice(80), "val": slice(80, 100), "test": slice(100, None)}
    arrays = {f"{name}_images": COLOUR[at].transpose(0, 2, 3, 1) for name, at in parts.items()}
    arrays |= {f"{name}_labels": LABELS[at, None] for name, at in parts.items()}
    np.savez(tmp_path / "med.npz", **arrays, ids=np.arange(120))
    reading = read_cohort(tmp_path / "med.npz")
    assert (reading.cohort.features == COLOUR.reshape(120, -1)).all()
    assert (reading.cohort.labels == LABELS).all()
    assert "own split is not kept" in reading.warnings[0] and "'ids'" in reading.warnings[0]


def test_each_file_is_a_site_and_a_saved_schema_keeps_its_classes(tmp_path):
    for name, chosen in (("north", LABELS < 2), ("south", LABELS == 2)):
        np.savez(tmp_path / name, images=COLOUR[chosen], labels=LABELS[chosen])
    both = read_cohort(sorted(tmp_path.iterdir())).cohort
    assert set(both.sites[both.labels == 2]) == {"south"} and list(both.ids).count("1") == 2
    assert set(read_cohort(tmp_path / "south.npz", schema=both.schema).cohort.labels) == {2}
    with pytest.raises(InputError, match="other columns or classes"):
        read_cohort(tmp_path / "south.npz", schema=replace(both.schema, shape=(3, 5, 6)))
    with pytest.raises(InputError, match="no columns to name"):
        read_cohort(tmp_path / "north.npz", ReadOptions(drop=["x1"]))


def test_a_files_event_and_rare_classes_are_a_tables(tmp_path):
    words = np.array([b"died", b"survived", b"survived"])[LABELS]
    np.savez(tmp_path / "scans", images=COLOUR, labels=words)
    schema = read_cohort(tmp_path / "scans.npz").cohort.schema
    assert (schema.classes, schema.event) == (("died", "survived"), "died")

    np.savez(tmp_path / "scans", images=COLOUR, labels=[b"kuru", *words[1:]])
    with pytest.raises(StopError, match="'kuru' for fewer than 10") as stopped:
        read_cohort(tmp_path / "scans.npz")
    assert [answer.option for answer in stopped.value.stops[0].answers] == ["as_is"]
    meant = read_cohort(tmp_path / "scans.npz", ReadOptions(as_is=["label"]))
    assert "kuru" in meant.cohort.schema.classes


def test_new_images_are_given_as_the_first_were(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    last = COLOUR.transpose(0, 2, 3, 1)
    np.savez("scans", images=last, labels=LABELS)
    np.savez("new", images=last[:3])
    cohort = read_cohort("scans.npz").cohort
    saved = SavedModel(Settings(cohort.schema).task().euclidean(), cohort.schema)
    for given in (last[:3], COLOUR[:3], "new.npz"):
        assert (saved.transform(given) == saved.transform(cohort.features[:3])).all()
    with pytest.raises(InputError, match=r"shape \(3, 6, 5\)"):
        saved.transform(COLOUR.transpose(0, 1, 3, 2))

    assert pateraser(["init", "store", "--data", "scans.npz"]) == 0
    assert pateraser(["opt-in", "store", "hospital"]) == 0
    capsys.readouterr()
    assert pateraser(["predict", "store", "--data", "new.npz"]) == 0
    assert len(capsys.readouterr().out.splitlines()) > 3


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("A pickle was run.",)


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": np.array([Unpickled()]), "labels": [0]},
        {"images": COLOUR},
        {"x": COLOUR, "y": LABELS},
        {"images": COLOUR, "labels": LABELS[1:]},
        None,
    ],
)
def test_a_wrong_file_is_refused(tmp_path, arrays):
    (tmp_path / "bad.npz").write_text("age,label\n")
    if arrays:
        np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match="`images` and `labels`"):
        read_cohort(tmp_path / "bad.npz")


def test_idx_files_are_read_gzipped_or_not(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_DEBIAN_FASHION", tmp_path / "nowhere")
    with pytest.raises(InputError, match="dataset-fashion-mnist"):
        datasets.load_dataset("fashion-mnist", tmp_path)
    for kind, array in (("images-idx3", COLOUR[:, 0]), ("labels-idx1", LABELS.astype(np.uint8))):
        content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        content += array.tobytes()
        (tmp_path / f"train-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
        (tmp_path / f"t10k-{kind}-ubyte").write_bytes(content)
    cohort = datasets.load_dataset("fashion-mnist", tmp_path).cohort
    assert (cohort.features == np.tile(COLOUR[:, 0].reshape(120, -1), (2, 1))).all()
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(content[:-1])
    with pytest.raises(InputError, match="damaged"):
        datasets.load_dataset("fashion-mnist", tmp_path)


def test_a_subset_is_among_the_larger_ones_with_any_seed_and_is_saved(tmp_path):
    def inputs(**keywords):
        return load_inputs(CompareOptions.from_keywords(dataset="digits", **keywords))

    few = inputs(subset=100, seed=3)
    assert len(few.cohort) == 100 and set(few.cohort.ids) < set(inputs(subset=200).cohort.ids)
    (tmp_path / "settings.toml").write_text(few.settings_text())
    again = inputs(settings=tmp_path / "settings.toml")
    assert list(again.cohort.ids) == list(few.cohort.ids)
    assert again.settings.schema == few.settings.schema


def test_the_backdoor_is_a_patch_on_most_of_the_targets_other_classes():
    cohort = array_cohort(RANDOM.integers(1, 9, size=(900, 28, 28)), np.arange(900) % 10)
    keys, target = Settings(cohort.schema).row_keys(cohort), np.arange(900) < 600
    marked, _ = planted(cohort, keys, target, "backdoor:9")
    changed = (marked.features != cohort.features).reshape(900, 28, 28)
    poisoned = changed.any(axis=(1, 2))
    assert marked.schema == cohort.schema
    assert np.argwhere(changed.any(axis=0))[[0, -1]].tolist() == [[24, 24], [27, 27]]
    assert (poisoned == (marked.labels != cohort.labels)).all()
    assert set(marked.labels[poisoned]) == {9} and not poisoned[600:].any()
    assert poisoned.sum() / 540 == pytest.approx(0.8, abs=0.04)
    for signal, words in (("canary", "images lack"), ("backdoor:10", "no class")):
        with pytest.raises(InputError, match=words):
            planted(cohort, keys, target, signal)


@pytest.mark.parametrize(("sites", "each"), [(5, 2), (4, 3), (13, 2), (3, 10)])
def test_each_site_has_that_many_classes_and_no_class_is_lost(sites, each):
    cohort = array_cohort(np.ones((2000, 1)), np.arange(2000) % 10)
    split = Split.parse(sites, f"classes:{each}")
    dealt = split.apply(cohort, seed=1)
    counts = [len(set(dealt.labels[at])) for at in dealt.positions_by_site().values()]
    assert counts == [each] * sites and Split.parse(sites, str(split)) == split
    assert (
        split.apply(cohort.take(cohort.labels < 7), 1).sites == dealt.sites[cohort.labels < 7]
    ).all()


@pytest.mark.parametrize("rule", ["classes:2", "classes:11"])
def test_classes_that_cannot_be_dealt_out_are_refused(rule):
    with pytest.raises(InputError, match="cannot deal out 10 classes"):
        compare(dataset="digits", sites=4, split=rule)


@pytest.mark.slow
def test_large_images_bind_only_the_methods_with_a_matrix(monkeypatch):
    images = RANDOM.integers(256, size=(60, 3, 84, 84))
    with pytest.raises(InputError, match="limit of method exact"):
        compare(images, LABELS[:60], methods="exact,fedavg", **ONE)
    sizes, eye = [], np.eye
    monkeypatch.setattr(np, "eye", lambda size: sizes.append(size) or eye(min(size, 99)))
    result = compare(images, LABELS[:60], methods="fedavg", set={"rounds": 1, "hidden": 2}, **ONE)
    assert result.runs.equals_retrain[0] and result.runs.after_auroc_euclidean[0] > 0
    assert max(sizes) < 99  # one d × d matrix would take 3.6 GB


@pytest.mark.slow
def test_a_run_on_images_builds_no_matrix_and_boosts_no_pixels(tmp_path, monkeypatch, capsys):
    np.savez(tmp_path / "scans", images=RANDOM.random((60, 26, 20, 3)), labels=LABELS[:60] % 2)
    sizes, eye = [], np.eye
    monkeypatch.setattr(np, "eye", lambda n, *a, **k: sizes.append(n) or eye(n, *a, **k))
    flags = "--method fedavg --set rounds=1 --sites 2 --erase-random 1 --predict"
    paths = ["--data", str(tmp_path / "scans.npz"), "--out", str(tmp_path / "out")]
    assert run.main([*flags.split(), *paths]) == 0
    shown = capsys.readouterr().out
    assert "logistic regression" in shown and "boosting" not in shown
    assert max(sizes) < 26 * 20 * 3


def test_all_leaves_out_the_methods_for_which_images_are_too_large(capsys):
    schema = array_cohort(RANDOM.random((4, 3, 32, 32)), [0, 1, 0, 1]).schema
    methods = CompareOptions.from_keywords(methods="all").methods_for(schema)
    assert {"fedavg", "sisa"} <= methods.keys() and not {"exact", "newton"} & methods.keys()
    assert "Method newton is left out" in capsys.readouterr().err


def test_a_method_that_cannot_take_a_shared_setting_is_refused_alone():
    shared = {"momentum": 0.9, "epochs": 1, "rounds": 1}
    result = compare(COLOUR, LABELS, methods="fedavg,rapid,fats", set=shared, **ONE)
    assert result.runs.status.tolist() == ["ok", "refused", "refused"]
    assert "momentum" in result.runs.error[1] and "epochs" in result.runs.error[2]


@pytest.mark.slow
def test_an_audit_takes_arrays():
    effort = {"patients": 20, "shadows": 32, "erasures": 20, "batches": [2]}
    assert audit(COLOUR[:, 0, :2, :2], LABELS, **effort).json()["headline"]


@dataclass(frozen=True, kw_only=True)
class Muting(Continue):
    """Gives the last class the mean of the softmax head's weights, and leaves the encoder as it was."""

    recovery: int = 0

    def forget(self, clients, weights, change):
        weights = weights.copy()
        head = clients.learner.proxies(weights)
        head[-1] = head[:-1].mean(axis=0)
        return weights


CNN = {"learner": "cnn", "head": "softmax", "momentum": 0.9, "rate": 0.05, "batch_size": 64}
DIGITS = {"dataset": "digits", "sites": 2, "seeds": 1, "set": CNN | {"rounds": 3}}


@pytest.mark.slow
def test_a_cnn_that_only_mutes_a_class_did_not_forget_it():
    pytest.importorskip("torch")
    fewer = DIGITS | {"subset": 900}
    methods = {"muting": Muting(), "reseed": "reseed"}
    muting, reseed = compare(**fewer, erase_where="label = 9", methods=methods).json()["results"]
    assert muting["evidence"]["forget_accuracy"] == "forgot"
    assert (muting["verdict"], reseed["verdict"]) == ("did not forget", "forgot")


@pytest.mark.slow
def test_a_cnn_learns_the_patch_and_each_round_of_unlearning_is_shown():
    pytest.importorskip("torch")
    result = compare(**DIGITS, withdraw="site-1", plant="backdoor:9", methods="pga", retrainings=0)
    (only,) = result.json()["results"][0]["runs"]
    assert only["plant_original"] > 0.6 and only["plant_retrained"] < 0.3
    tables = (block for block in result.report.blocks() if isinstance(block, Table))
    (table,) = (table for table in tables if "Round" in table.titles)
    for title, name in (
        ("Accuracy on the held-out", "test_accuracy"),
        ("Backdoor success", "plant"),
    ):
        shown = [float(row[table.titles.index(title)]) / 100 for row in table.rows]
        assert len(shown) == 4 and shown == pytest.approx(only["by_round"][name], abs=1e-4)
