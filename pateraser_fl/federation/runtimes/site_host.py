"""What runs inside a site's Ray actor: it reads the site's file, holds the rows and answers the messages."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from pateraser_fl.arrays import Floats
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import Reading, read_cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import listed
from pateraser_fl.errors import InputError
from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.runtimes.flower_internals import act_as_server
from pateraser_fl.federation.runtimes.in_process import from_bytes, to_bytes
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.scaling import Summary, site_summary
from pateraser_fl.methods.registry import is_researchers
from pateraser_fl.settings import Settings
from pateraser_fl.storage.stores import SiteStore


class NeedsOneTableError(InputError):
    """The files or the method do not suit site actors; a federation of one cohort can run them."""


@dataclass(frozen=True)
class SiteFile:
    """A site's file as the user named it, the folder where that name starts, and how to read it."""

    path: Path
    folder: Path
    options: ReadOptions

    def read(self, schema: Schema) -> Reading:
        """Read the file by that schema."""
        with chdir(self.folder):
            return read_cohort(self.path, self.options, schema)


@dataclass(frozen=True, eq=False)
class LoadedSite:
    """What an actor tells of its file. It holds no row.

    Attributes:
        settings: with this site's number of shards and mask level.
        reading: with counts in the place of the rows.
        checksum: of all the file's rows, to notice a file that has changed.
    """

    name: str
    settings: Settings
    patients: int
    class_patients: list[int]
    reading: Reading
    checksum: int


class SiteHost:
    """One site. It has a copy of the rows for each federation on it: its own, and a retraining's."""

    def __init__(self) -> None:
        self._run = act_as_server()
        self._copies: dict[str, tuple[Site, ClientApp, dict[int, RecordDict]]] = {}

    def summarise(self, file: SiteFile, schema: Schema) -> tuple[Summary, Floats]:
        """The file's part in a scale: a summary of its columns, and its `outcome_counts`."""
        cohort = file.read(schema).cohort
        return site_summary(cohort.features, schema.binary), cohort.outcome_counts()

    def load(
        self,
        copy: str,
        file: SiteFile,
        settings: Settings,
        store: SiteStore,
        earlier: LoadedSite | None,
    ) -> LoadedSite:
        """Fill a store that has no rows from the file, without the patients whom it lists as erased.

        The file must be as it was at an `earlier` reading.
        """
        self.drop(copy)
        reading = file.read(settings.schema)
        settings = settings.with_sites(reading.cohort)
        cohort = reading.cohort
        (name, rows), *others = settings.select_by_store(cohort).items()
        if others:
            names = [name, *(other for other, _ in others)]
            raise NeedsOneTableError(f"{file.path} holds several sites ({listed(names, 3)})")
        keys = rows.table["keys"]
        checksum = 0
        for array in (cohort.features, cohort.labels, keys, cohort.times, cohort.carried):
            if array is not None:
                data = str(array.tolist()).encode() if array.dtype == object else array.ravel().data
                checksum = zlib.crc32(data, checksum)
        if earlier and earlier.checksum != checksum:
            raise InputError(
                f"{file.path} has changed since it was first read; put it back as it was."
            )
        if store.has_erased():
            rows = replace(rows, positions=rows.positions[~store.erased(rows.keys)])
        site = Site(name, store, settings, settings.task())
        site.set_up(rows)
        app = client_app(
            lambda context: (site, int(context.node_config["shard"])),
            tracebacks=is_researchers(settings.method),
        )
        self._copies[copy] = site, app, defaultdict(RecordDict)
        patients = 1 + np.count_nonzero(np.diff(np.sort(keys)))
        return LoadedSite(
            name,
            settings,
            int(patients),
            cohort.class_patients(),
            reading.without_rows(),
            checksum,
        )

    def deliver(self, copy: str, shard: int, sent: bytes) -> tuple[bytes, bool]:
        """The `ClientApp`'s reply to a message, and whether the method now keeps anything for that shard."""
        site, app, states = self._copies[copy]
        message = from_bytes(sent)
        node = message.metadata.dst_node_id
        reply = app(message, Context(self._run.run_id, node, {"shard": shard}, states[shard], {}))
        return to_bytes(reply), bool(site.store.memory(shard))

    def apply(self, copy: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(site, *arguments)`."""
        return function(self._copies[copy][0], *arguments)

    def drop(self, copy: str) -> None:
        """Free that copy of the rows."""
        if copy in self._copies:
            site, _, _ = self._copies.pop(copy)
            # The app refers to itself, so the rows would wait for the collector.
            vars(site.store).clear()
