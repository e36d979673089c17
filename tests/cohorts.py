"""Small synthetic cohorts, and federations trained on them."""

from dataclasses import replace

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.settings import Settings


def small_cohort(n=200, sites=("north", "south"), classes=2, seed=0, first_id=0):
    """Patients `patient-0000` and up, dealt to the sites in turn; three numbers and one 0/1 column."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=n)
    features = random.normal(size=(n, 4)) * [1, 10, 100, 1] + [0, 50, 0, 0]
    features[:, 0] += 1.5 * labels
    features[:, 3] = features[:, 3] + labels > 0.5
    features[random.random(n) < 0.05, 1] = np.nan
    schema = Schema.of_numbers(
        ["marker", "age", "noise", "smoker"], range(classes), binary=["smoker"]
    )
    ids = np.array([f"patient-{first_id + number:04d}" for number in range(n)], object)
    return Cohort(schema, features, labels, ids, np.resize(np.array(sites, object), n))


def with_follow_up(cohort, seed=0, years=5.0, rate=0.1):
    """The cohort with times to event and the carried columns `treatment` and `ward`.

    The hazard is `rate` a year at the mean of the first column, and rises with it. Follow-up ends between
    half of `years` and `years`, which may be an array. `treatment` is "drug" or "placebo", at random and
    without effect; `ward` is a text that only this row has.
    """
    random = np.random.default_rng(seed)
    marker = np.nan_to_num(cohort.features[:, 0])
    risk = np.exp(0.8 * (marker - np.median(marker)).clip(-4, 4))
    event = random.exponential(1 / (rate * risk))
    end = years * random.uniform(0.5, 1, len(cohort))
    treatments = random.choice(["drug", "placebo"], len(cohort))
    wards = [f"ward-{random.bytes(6).hex()}" for _ in treatments]
    schema = replace(cohort.schema, classes=("0", "1"), time="years", carried=("treatment", "ward"))
    return replace(
        cohort,
        schema=schema,
        labels=(event <= end).astype(np.int64),
        times=np.minimum(event, end),
        carried=np.column_stack([treatments, wards]).astype(object),
    )


def cohort_of(features, labels, binary=()):
    names = [f"x{at}" for at in range(features.shape[1])]
    schema = Schema.of_numbers(
        names, range(int(labels.max()) + 1), binary=[names[at] for at in binary]
    )
    ids = np.array([f"p{at}" for at in range(len(labels))], object)
    return Cohort(
        schema, features.astype(float), labels.astype(int), ids, np.full(len(ids), "site", object)
    )


def shard_of(cohort):
    """A one-site cohort as one shard, and its task."""
    settings = Settings(cohort.schema).with_sites(cohort)
    ((site, rows),) = settings.rows_by_store(cohort).items()
    return Shard(ShardId(site, 0), rows), settings.task()


def without(cohort, *ids):
    return cohort.take(~np.isin(cohort.ids, ids))


def trained(cohort, runtime=None, **settings):
    """A trained federation, with two shards a site unless told, that records its messages."""
    chosen = Settings(cohort.schema, **{"shards_per_site": 2, **settings})
    federation = Federation.create(cohort, chosen, runtime=runtime or InProcessRuntime(record=True))
    federation.train()
    return federation


def digest(federation):
    return None if federation.model is None else federation.model.sha256


def retrained_digest(cohort, settings):
    """The digest of a fresh run on a shuffled copy of the cohort; None if it gives no model."""
    fresh = Federation.create(
        cohort.take(np.random.default_rng(1).permutation(len(cohort))), settings
    )
    assert not fresh.run_pending().pending
    return digest(fresh)
