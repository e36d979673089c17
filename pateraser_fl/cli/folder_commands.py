"""The commands on a federation in a folder. Each takes the parsed flags and returns the exit status."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from pateraser_fl.cli.certificate import add_certificate, verdict_lines
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.history import add_history
from pateraser_fl.cli.outcomes import Output, names, receipt_json, shard_list, timestamp
from pateraser_fl.cli.patient_commands import PatientCommands, add_standing
from pateraser_fl.cli.settings_flags import MethodOptions, SettingsOptions
from pateraser_fl.cli.shell import console, stdout_kept_clean, table, warn
from pateraser_fl.cli.understood import print_understood, understood_json
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.readers.files import stem
from pateraser_fl.data.spelling import fold, folded, listed
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation, check_sites
from pateraser_fl.federation.intake import at_known_sites
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.privacy import account_notices
from pateraser_fl.federation.site_checks.checks import check_joining
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.federation.verification import TOLERANCE
from pateraser_fl.findings import Answer, raise_stops, remark, stop
from pateraser_fl.storage.folder import check_unused
from pateraser_fl.storage.records import Ticket


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep standard output for the result, and print the library's warnings as the command's own."""
    with stdout_kept_clean(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: warn([str(message)])
        yield


@contextmanager
def open_folder(args: Namespace) -> Iterator[StoredFederation]:
    """The federation. What a method prints goes to standard error while it is open, so report afterwards."""
    with _quietly(), StoredFederation.open(args.folder, wait=args.wait) as federation:
        warn(federation.settings.method.cautions(federation.settings.schema))
        yield federation


def _on_folder(command: Callable[[Output, StoredFederation], None]) -> Callable[[Namespace], int]:
    """A command that gathers its output while the folder is open, and then prints it."""

    def run(args: Namespace) -> int:
        output = Output(args)
        with open_folder(args) as federation:
            command(output, federation)
        return output.show()

    return run


class _FolderPatients(PatientCommands):
    @contextmanager
    def opened(self, args: Namespace) -> Iterator[StoredFederation]:
        with open_folder(args) as federation:
            if vars(args).get("dry_run"):
                federation.require_current()
            with federation.transaction():
                yield federation

    def read_rows(
        self,
        args: Namespace,
        federation: Federation,
    ) -> tuple[Cohort, dict[str, Any]]:
        settings = federation.settings
        sites = federation.sites
        site = args.site_name
        # Of several files, each gives its name.
        if site is None and settings.schema.site_column is None:
            if len(sites) == 1 and not args.new_site:
                site = sites[0]
            elif len(args.data) == 1:
                site = stem(args.data[0])
                if not args.new_site and fold(site) not in folded(settings.shards):
                    known = Answer("if they are a known site's", "site_name", "SITE")
                    text = f"The file names no site, and {site!r} is none of {listed(sites)}."
                    raise_stops([stop(text, known, Answer("to let it join", "new_site"))])
        rules = (SettingsOptions.from_flags(args).saved or settings).schema.sites
        schema = replace(settings.schema, sites=rules)
        reading = DataOptions.from_flags(args).read(
            schema, site_name=site, shared_ids=settings.shared_ids
        )
        warn(reading.findings)
        cohort = at_known_sites(reading.cohort, [*settings.shards, *sites])
        named = set(cohort.sites)
        rejoin = args.rejoin
        if args.new_site and len(named) == 1:  # the flag can mean no other site
            rejoin = [*rejoin, *named.intersection(federation.coordinator.state.withdrawn_sites())]
        # Row numbers are each site's own.
        return cohort, {
            "rejoin": rejoin,
            "erased_elsewhere": args.erased_elsewhere if schema.id_column else "store",
        }

    def complete(
        self,
        output: Output,
        federation: Any,
        ticket: Ticket | None,
        patients: Sequence[PatientRef] = (),
    ) -> None:
        flags = vars(output.args)
        waits = flags.get("defer") or flags.get("dry_run")
        _add_round(output, federation, None if waits else federation.run_pending())
        if output.args.command == "add" and not waits:
            _check_sites(output, federation)

    @staticmethod
    @_on_folder
    def status(output: Output, federation: StoredFederation) -> None:
        if output.args.patient is None:
            _add_status(output, federation)
        else:
            add_standing(output, federation)
            output.add_problems(federation.problems)


PATIENTS = _FolderPatients()


def init(args: Namespace) -> int:
    check_unused(args.folder)
    output = Output(args)
    with _quietly():
        chosen = MethodOptions.from_flags(args)
        reading = DataOptions.from_flags(args).read(
            chosen.saved_schema, shared_ids=chosen.ids_are_shared
        )
        warn(reading.findings)
        cohort = reading.cohort
        settings = replace(chosen.choose_settings(cohort.schema), test_share=0.0, validation=False)
        checks = check_joining(cohort)
        raise_stops([*reading.row_number_stops(), *checks.stops(args.accept)])
        with StoredFederation.init(
            args.folder, cohort, settings, wait=args.wait, accept=args.accept
        ) as federation:
            warn(settings.method.cautions(settings.schema))
            _warn_of_accounts(federation)
            if args.opt_in:
                opt_in(federation, federation.stores.site_names())
            _add_silent(output, federation)
    if cohort.schema.id_column is None:
        warn([remark("Patients are known by row number, so `add` cannot take further rows.")])
    if not args.json:
        print_understood(reading, console())
    sites = sorted(set(cohort.sites))
    shards = len(federation.shards)
    output.add(
        f"Stored in {args.folder}. Sites: {len(sites):,}. Shards trained: {shards:,}.",
        checks.summary,
        sites=sites,
        shards=shards,
        site_checks=checks.to_json(),
        rows=reading.rows_read,
        features=cohort.schema.feature_names,
        understood=understood_json(reading),
    )
    output.add_model(federation.coordinator.state)
    return output.show()


def withdraw(args: Namespace) -> int:
    output = Output(args)
    output.add(site=args.site)
    if args.damaged:
        StoredFederation.open_without(args.folder, args.site, wait=args.wait).close()
    with open_folder(args) as federation:
        outcome = federation.run_pending() if args.damaged else federation.withdraw_site(args.site)
        _add_round(output, federation, outcome)
        warn(federation.problems)
    return output.show()


@_on_folder
def resume(output: Output, federation: StoredFederation) -> None:
    due = federation.pending or federation.missed
    if not due:
        output.add("Nothing was pending.")
    _add_round(output, federation, federation.run_pending() if due else None)


@_on_folder
def upgrade(output: Output, federation: StoredFederation) -> None:
    """The training's receipt names the settings that were dropped."""
    settings, dropped = federation.stores.stored_settings.upgraded()
    version = settings.method.version
    output.add(upgraded=federation.needs_upgrade, method_version=version, dropped_settings=dropped)
    if not federation.needs_upgrade:
        output.add(f"Nothing to upgrade: the method is at version {version}.")
    _add_round(output, federation, federation.upgrade())


@_on_folder
def verify(output: Output, federation: StoredFederation) -> None:
    tolerance = output.args.tolerance
    found = federation.verify(TOLERANCE if tolerance is None else tolerance)
    method = federation.settings.method
    output.add(
        *verdict_lines(found, method),
        ok=found.ok,
        **asdict(found),
        notes=method.caveats,
        model_sha256=federation.coordinator.state.model_sha256,
        fresh_run=not method.keeps_choices,
    )
    output.failed = not found.ok


@_on_folder
def export(output: Output, federation: StoredFederation) -> None:
    output.add_export(federation.coordinator.state, federation.export(output.args.out))
    if federation.stores.database.read_only:
        output.add("The folder is read-only, so `history` will not list this export.")


@_on_folder
def history(output: Output, federation: StoredFederation) -> None:
    federation.require_current()
    marks = None if output.args.patient is None else add_standing(output, federation).marks
    add_history(output, federation.coordinator.state, federation.exports(), marks)


certificate = _on_folder(add_certificate)


def opt_in(federation: StoredFederation, sites: Sequence[str]) -> None:
    """Opt those sites in to searches, with a remark where the method's guarantee does not cover that."""
    federation.opt_in(*sites)
    if "evaluate" in federation.settings.method.refuses:
        text = "Search results carry no noise, so the (ε, δ) guarantee does not cover those sites."
        warn([remark(text)])


def _add_round(output: Output, federation: Federation, outcome: Round | None) -> None:
    """What a round changed. The command fails if it left a ticket pending or ended a private account."""
    outcome = outcome or Round((), {}, (), (), None, 0.0)
    state = federation.coordinator.state
    _warn_of_accounts(federation)
    output.add_done(outcome.receipts, state, federation.settings.method)
    output.add(contacted=names(outcome.contacted), exhausted=names(outcome.exhausted))
    output.add_state(state, outcome.receipts)
    output.failed = bool(outcome.pending or outcome.exhausted)


def _add_status(output: Output, federation: StoredFederation) -> None:
    status = federation.status()
    _warn_of_accounts(federation)
    output.add(
        f"Method {status.method}, version {status.method_version}; format {status.format}.",
        **asdict(status),
    )
    if status.needs_upgrade:
        output.add(
            "The next change retrains every shard for this release, as `pateraser upgrade "
            f"{output.args.folder}` does."
        )
    titles = ("site", "shards", "patients", "rows", "search")
    rows = [
        (site.name, site.shards, site.patients, site.rows, "opted in" if site.opted_in else "no")
        for site in status.sites
    ]
    output.add_model(federation.coordinator.state)
    output.add("", table(titles, rows, right=titles[1:-1]), "")
    _add_silent(output, federation)
    spent = max((site.releases_spent or 0 for site in status.sites), default=0)
    limit = getattr(federation.settings.method, "releases", None)
    if spent and limit:
        output.add(f"The busiest shard has spent {spent:,} of its {limit:,} releases.")
    last = status.last_receipt
    if last:
        output.add(
            f"Receipts: {status.receipts:,}; the last ({last.kind}) at {timestamp(last.completed)}.",
            f"Ledger {status.ledger_sha256}",
            last_receipt=receipt_json(last),
        )
    output.add_pending(status.pending)
    if not status.pending:
        output.add("Nothing is pending.")
    output.add(_check_sites(output, federation))
    output.add_problems(status.problems)


def _add_silent(output: Output, federation: Federation) -> None:
    silent = federation.silent_shards
    output.add(silent_shards=names(silent))
    if silent:
        output.add(f"No update from {shard_list(silent)}: {federation.settings.method.why_silent}.")


def _check_sites(output: Output, federation: Federation) -> str:
    """Compare the sites' updates, and name those that stand out. Returns the summary."""
    checks = check_sites(federation)
    warn(map(remark, checks.warnings))
    output.add(site_checks=checks.to_json())
    return checks.summary


def _warn_of_accounts(federation: Federation) -> None:
    notices = account_notices(federation.settings.method, federation.coordinator.state.updates)
    warn(map(remark, notices))
