"""The commands on a federation in a folder. Each takes the parsed flags and returns the exit status."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from pateraser_fl.cli.certificate import add_certificate, verdict_lines
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.history import add_history
from pateraser_fl.cli.outcomes import Output, names, receipt_json, shard_list, timestamp
from pateraser_fl.cli.patient_commands import PatientCommands, add_standing
from pateraser_fl.cli.settings_flags import MethodOptions, SettingsOptions
from pateraser_fl.cli.shell import console, stdout_kept_clean, warn
from pateraser_fl.cli.subcommand import table
from pateraser_fl.cli.understood import print_understood, understood_json
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.readers.files import stem
from pateraser_fl.data.spelling import fold, folded, listed
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.intake import at_known_sites
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.privacy import account_notices
from pateraser_fl.federation.site_checks import check_sites
from pateraser_fl.federation.site_checks.checks import check_joining
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.findings import Answer, raise_stops, remark, stop
from pateraser_fl.storage.folder import check_unused
from pateraser_fl.storage.records import Ticket

_MOST_SITES = 40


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
        return cohort, {
            "new_site": args.new_site,
            "rejoin": rejoin,
            "skip_site": args.skip_site,
            "outside_scale": args.outside_scale,
            # Row numbers are each site's own.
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

    def status(self, args: Namespace) -> int:
        output = Output(args)
        with open_folder(args) as federation:
            if args.patient is None:
                _add_status(output, federation)
            else:
                add_standing(output, federation)
                output.add_problems(federation.problems)
        return output.show()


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
            sites = federation.sites
            shards = len(federation.shards)
            output.add(
                f"Stored in {args.folder}. Sites: {len(sites):,}. Shards trained: {shards:,}.",
                sites=sites,
                shards=shards,
            )
            _add_silent(output, federation)
            output.add(checks.summary, site_checks=checks.to_json())
            model = federation.require_model()
    if cohort.schema.id_column is None:
        warn([remark("Patients are known by row number, so `add` cannot take further rows.")])
    output.add(f"Model {model.sha256}", *model.notes, model_sha256=model.sha256, notes=model.notes)
    output.add(
        rows=reading.rows_read,
        features=cohort.schema.feature_names,
        understood=understood_json(reading),
    )
    if not args.json:
        print_understood(reading, console())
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


def resume(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        due = federation.pending or federation.missed
        if not due:
            output.add("Nothing was pending.")
        _add_round(output, federation, federation.run_pending() if due else None)
    return output.show()


def upgrade(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        old = federation.stores.stored_settings
        _, dropped = old.upgraded()
        version = federation.settings.method.version
        output.add(
            upgraded=federation.needs_upgrade, method_version=version, dropped_settings=dropped
        )
        if federation.needs_upgrade:
            output.add(f"Upgraded to this release's method {old.method}, version {version}.")
            output.add(
                *(
                    f"It no longer takes {key}={old.chosen[key]}, which was dropped."
                    for key in dropped
                )
            )
        else:
            output.add(f"Nothing to upgrade: method {old.method} is at version {version}.")
        _add_round(output, federation, federation.upgrade())
    return output.show()


def verify(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        found = federation.verify() if args.tolerance is None else federation.verify(args.tolerance)
    method = federation.settings.method
    output.add(*verdict_lines(found, method), ok=found.ok, **asdict(found), notes=method.caveats)
    output.add(
        model_sha256=federation.coordinator.state.model_sha256, fresh_run=not method.keeps_choices
    )
    output.failed = not found.ok
    return output.show()


def export(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        output.add_export(federation.coordinator.state, federation.export(args.out))
        if federation.stores.database.read_only:
            output.add("The folder is read-only, so `history` will not list this export.")
    return output.show()


def history(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        federation.require_current()
        marks = None if args.patient is None else add_standing(output, federation).marks
        add_history(output, federation.coordinator.state, federation.exports(), marks)
    return output.show()


def certificate(args: Namespace) -> int:
    output = Output(args)
    with open_folder(args) as federation:
        add_certificate(output, federation)
    return output.show()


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
    output.add(
        f"Model {status.model_sha256}" if status.model_sha256 else "There is no model.",
        *status.notes,
        "",
    )
    rows = [
        (
            site.name,
            site.shards,
            f"{site.patients:,}",
            f"{site.rows:,}",
            "opted in" if site.opted_in else "no",
        )
        for site in status.sites[:_MOST_SITES]
    ]
    titles = ("site", "shards", "patients", "rows", "search")
    output.add(table(titles, rows, right=titles[1:-1]))
    if len(status.sites) > _MOST_SITES:
        output.add(f"and {len(status.sites) - _MOST_SITES:,} more, which --json lists")
    output.add("")
    _add_silent(output, federation)
    spent = [site.releases_spent for site in status.sites if site.releases_spent is not None]
    if spent:
        limit = getattr(federation.settings.method, "releases", None)
        output.add(
            f"The busiest shard has spent {max(spent):,}{f' of its {limit:,}' if limit else ''} releases."
        )
    last = status.last_receipt
    if last:
        output.add(
            f"Receipts: {status.receipts:,}; the last ({last.kind}) at {timestamp(last.completed)}."
        )
        output.add(f"Ledger {status.ledger_sha256}", last_receipt=receipt_json(last))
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
