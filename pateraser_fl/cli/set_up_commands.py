"""`pateraser init` and `upgrade`: the commands that train every shard."""

import argparse
from dataclasses import replace

from pateraser_fl.cli.data_flags import add_data_flags, read_data
from pateraser_fl.cli.outcomes import names, report_round, shard_list
from pateraser_fl.cli.search_commands import warn_of_search
from pateraser_fl.cli.settings_flags import add_settings_flags, choose_settings, saved_settings
from pateraser_fl.cli.shell import console, stdout_kept_clean, warn
from pateraser_fl.cli.subcommand import Commands, add_command, open_folder, report, stored
from pateraser_fl.cli.understood import print_understood, understood_json
from pateraser_fl.storage.disk import check_unused


def register(commands: Commands) -> None:
    parser = add_command(commands, "init", _init, "set up a federation in a new folder and train on all rows")
    parser.add_argument("--opt-in", action="store_true", help="opt every site in to `similar`")
    add_data_flags(parser, required=True)
    add_settings_flags(parser)
    add_command(commands, "upgrade", _upgrade, "retrain the stored rows under this release's method")


def _init(args: argparse.Namespace) -> int:
    check_unused(args.folder)
    with stdout_kept_clean():
        saved = saved_settings(args)
        args.shared_ids |= saved is not None and saved.shared_ids
        reading = read_data(args, None if saved is None else saved.schema)
        warn(reading.warnings)
        cohort = reading.cohort
        settings = replace(choose_settings(args, cohort.schema, saved), test_share=0.0, validation=False)
        with stored().init(args.folder, cohort, settings, wait=args.wait) as federation:
            if args.opt_in:
                federation.opt_in(*federation.stores.site_names())
                warn_of_search(settings.method)
            model, sites, silent = federation.require_model(), federation.sites, federation.silent_shards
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
        "understood": understood_json(reading),
    }
    lines = [f"Stored in {args.folder}. Sites: {len(sites):,}. Shards trained: {len(federation.shards):,}."]
    if silent:
        lines.append(f"No update from {shard_list(silent)}: {settings.method.why_silent}.")
    if not args.json:
        print_understood(reading, console())
    report(args, facts, [*lines, f"Model {model.sha256}", *model.notes])
    return 0


def _upgrade(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        old = federation.stores.coordinator.stored_settings
        version, dropped = federation.settings.method.version, old.upgraded()[1]
        with stdout_kept_clean():
            outcome = federation.upgrade()
        facts = {"upgraded": outcome is not None, "method_version": version, "dropped_settings": dropped}
        if outcome is None:
            lines = [f"Nothing to upgrade: method {old.method} is at version {version}."]
        else:
            lines = [f"Upgraded to this release's method {old.method}, version {version}."]
            lines += [f"It no longer takes {key}={old.chosen[key]}, which was dropped." for key in dropped]
        return report_round(args, federation, outcome, facts, lines)
