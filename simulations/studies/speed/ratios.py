"""The ratios of time. Each side runs on one core unless its title says otherwise."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from pateraser_fl import StoredFederation
from pateraser_fl.cli.shell import warn
from pateraser_fl.scoring import score, voters_for
from simulations.experiment.erasure import erase_in_one_round
from simulations.options.inputs import random_patients
from simulations.studies.published import SHARDS
from simulations.studies.speed.timing import CALLS, Ratio, Workload, generated_table, medians

_MANY_SHARDS = 1_000
_NCA_ITERATIONS = 30


def erasure_against_retraining(work: Workload) -> Iterator[Ratio]:
    """In time and in bytes. Retraining is the round alone, with the rows already in their shards."""
    for shards in (SHARDS, 200):
        federation = work.trained(shards)
        erase = work.erasing(federation)
        times = medians(federation.train, erase, work.repeats, (1, CALLS))
        yield Ratio(
            f"erasure_{shards}_shards", f"retraining / one erasure, {shards} shards", *times
        )
        yield Ratio(
            f"erasure_{shards}_shards_bytes",
            "the same, in bytes",
            federation.train().bytes_moved or 0,
            erase().bytes_moved or 0,
            "bytes",
        )


def shard_against_product(work: Workload) -> Iterator[Ratio]:
    """One shard's training against the least that any method must do with its rows."""
    federation = work.trained()
    shard = federation.open_site(federation.sites[0]).shard(0)
    rows = shard.rows.features
    times = medians(
        lambda: federation.settings.method.local_update(shard, federation.coordinator.task),
        lambda: rows.T @ rows,
        work.repeats,
        (CALLS, CALLS),
    )
    yield Ratio("shard_training", f"one shard's training / XᵀX, {len(rows):,} rows", *times)


def erasure_against_nca(work: Workload) -> Iterator[Ratio]:
    """Fitting scikit-learn's metric learner again to a sample, against one erasure."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    federation = work.trained()
    rows = federation.training_rows()
    points = federation.require_model().standardise(rows.features[: work.nca_rows])

    def fit() -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            nca = NeighborhoodComponentsAnalysis(max_iter=_NCA_ITERATIONS, random_state=0)
            nca.fit(points, rows.labels[: len(points)])

    times = medians(fit, work.erasing(federation), min(work.repeats, 3), (1, CALLS))
    yield Ratio("erasure_nca", f"NCA on {len(points):,} rows / one erasure", *times)


def two_cores_against_one(work: Workload) -> Iterator[Ratio]:
    """On the table, on larger shards, and for work without Python, which shows what the machine allows."""
    large = replace(work, cohort=generated_table(5 * work.scale_rows))
    for name, title, table in (
        ("two_cores", "training on one core / on two", work),
        ("two_cores_large", f"the same, {len(large.cohort):,} synthetic rows", large),
    ):
        one = table.trained()
        two = table.trained(workers=2)
        yield Ratio(name, title, *medians(one.train, two.train, work.repeats))
    yield bare_products("two_cores_products", work)


def bare_products(name: str, work: Workload) -> Ratio:
    """What a second core gives work without Python."""
    squares = np.ones((40, 300, 300))
    with ThreadPoolExecutor(2) as pool:
        times = medians(
            lambda: list(map(np.matmul, squares, squares)),
            lambda: list(pool.map(np.matmul, squares, squares)),
            work.repeats,
        )
    return Ratio(name, "the same, bare matrix products", *times)


def batch_against_training(work: Workload) -> Iterator[Ratio]:
    """Each batch goes to a federation of its own, so that every turn starts from the whole table."""
    whole = work.trained()
    patients = random_patients(work.cohort, whole.settings, work.batch)
    fresh = iter([work.trained() for _ in range(work.repeats + 1)])
    times = medians(lambda: erase_in_one_round(next(fresh), patients), whole.train, work.repeats)
    yield Ratio("batch", f"{work.batch:,} erasures in one batch / training", *times)


def evaluation_against_faiss(work: Workload) -> Iterator[Ratio]:
    """Scoring held-out patients, against a bare search for their neighbours."""
    if find_spec("faiss") is None:
        warn(["Scoring is not compared with faiss, which is not installed; pip install faiss-cpu."])
        return
    import faiss

    federation = work.trained()
    model = federation.require_model()
    gallery = federation.training_rows()
    queries = federation.held_out_rows()
    stored = model.transform(gallery.features).astype(np.float32)
    asked = model.transform(queries.features[: work.queries]).astype(np.float32)
    n_classes = len(work.cohort.schema.classes)
    index = faiss.IndexFlatL2(stored.shape[1])
    index.add(stored)
    # BLAS from 20 queries up: faiss's default waits for thousands, and is a third as fast.
    faiss.cvar.distance_compute_blas_threshold = 20 * stored.shape[1]
    times = medians(
        lambda: score(model, gallery, queries, n_classes, max_queries=work.queries),
        lambda: index.search(asked, voters_for(len(gallery))),
        min(work.repeats, 3),
    )
    yield Ratio("evaluation", f"scoring / bare faiss search, {len(asked):,} queries", *times)


def many_shards_against_few(work: Workload) -> Iterator[Ratio]:
    """One erasure, in shards of the same size."""
    rows = len(work.cohort) * SHARDS // _MANY_SHARDS
    share = replace(work, cohort=work.cohort.take(np.arange(rows)))
    many = work.erasing(work.trained(_MANY_SHARDS))
    few = share.erasing(share.trained())
    times = medians(many, few, work.repeats, (CALLS, CALLS))
    title = f"one erasure at {_MANY_SHARDS:,} shards / at {SHARDS}, same size"
    yield Ratio("many_shards", title, *times)


def stored_against_memory(work: Workload) -> Iterator[Ratio]:
    """One erasure in a folder, against one in memory."""
    with StoredFederation.init(work.scratch / "stored", work.cohort, work.settings()) as on_disk:
        in_memory = work.erasing(work.trained())
        times = medians(work.erasing(on_disk), in_memory, work.repeats, (CALLS, CALLS))
    yield Ratio("stored", "one erasure on disk / in memory", *times)
