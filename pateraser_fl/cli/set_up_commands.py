"""`pateraser init` and `upgrade`: the commands that train every shard."""

import argparse
from dataclasses import replace

from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.outcomes import names, report_round, shard_list, site_checks
from pateraser_fl.cli.search_commands import warn_of_search
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import console, stdout_kept_clean, warn
from pateraser_fl.cli.subcommand import (
    Commands,
    add_command,
    open_folder,
    report,
    stored,
)
from pateraser_fl.cli.understood import print_understood, understood_json
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import lookalike_warnings
from pateraser_fl.federation.privacy import account_notices
from pateraser_fl.storage.disk import check_unused


def register(commands: Commands) -> None:
    init = add_command(commands, "init", _init, "set up a federation in a new folder and train on all rows")
    init.add_argument("--opt-in", action="store_true", help="opt every site in to `similar` and `predict`")
    DataOptions.add_flags(init, data={"required": True})
    MethodOptions.add_flags(init)
    add_command(commands, "upgrade", _upgrade, "retrain the stored rows under this release's method")


def _init(args: argparse.Namespace) -> None:
    check_unused(args.folder)
    with stdout_kept_clean():
        chosen = MethodOptions.from_flags(args)
        reading = DataOptions.from_flags(args).read(chosen.saved_schema, shared_ids=chosen.ids_are_shared)
        warn(reading.warnings)
        cohort = reading.cohort
        settings = replace(chosen.choose_settings(cohort.schema), test_share=0.0, validation=False)
        warn(_lookalikes(cohort, settings.shared_ids))
        with stored().init(args.folder, cohort, settings, wait=args.wait) as federation:
            warn(settings.method.cautions(settings.schema))
            warn(account_notices(settings.method, federation.coordinator.state.updates))
            if args.opt_in:
                federation.opt_in(*federation.stores.site_names())
                warn_of_search(settings.method)
            model, sites, silent = federation.require_model(), federation.sites, federation.silent_shards
            checks = site_checks(federation)
    if cohort.schema.id_column is None:
        warn(["Without --id, patients are known by their row numbers, and `add` cannot take further rows."])
    facts = {
        "model_sha256": model.sha256,
        "rows": reading.rows_read,
        "features": list(cohort.schema.feature_names),
        "sites": sites,
        "shards": len(federation.shards),
        "silent_shards": names(silent),
        "notes": list(model.notes),
        "site_checks": checks.to_json(),
        "understood": understood_json(reading),
    }
    lines = [f"Stored in {args.folder}. Sites: {len(sites):,}. Shards trained: {len(federation.shards):,}."]
    if silent:
        lines.append(f"No update from {shard_list(silent)}: {settings.method.why_silent}.")
    if not args.json:
        print_understood(reading, console())
    report(args, facts, [*lines, checks.summary, f"Model {model.sha256}", *model.notes])


def _upgrade(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        old = federation.stores.coordinator.stored_settings
        version, dropped = federation.settings.method.version, old.upgraded()[1]
        outcome = federation.upgrade()
    facts = {"upgraded": outcome is not None, "method_version": version, "dropped_settings": dropped}
    if outcome is None:
        lines = [f"Nothing to upgrade: method {old.method} is at version {version}."]
    else:
        lines = [f"Upgraded to this release's method {old.method}, version {version}."]
        lines += [f"It no longer takes {key}={old.chosen[key]}, which was dropped." for key in dropped]
    return report_round(args, federation, outcome, facts, lines)


def _lookalikes(cohort: Cohort, shared_ids: bool) -> list[str]:
    groups = [cohort.ids] if shared_ids else [cohort.ids[at] for at in cohort.positions_by_site().values()]
    return [warning for ids in groups for warning in lookalike_warnings(ids)][:1]
