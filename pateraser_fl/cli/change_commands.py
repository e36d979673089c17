"""`pateraser erase`, `add`, `withdraw` and `resume`: the commands that change a federation."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from pateraser_fl.cli.data_flags import add_format_flags, read_data
from pateraser_fl.cli.outcomes import names, report_round, shard_list
from pateraser_fl.cli.settings_flags import saved_settings
from pateraser_fl.cli.shell import stdout_kept_clean, warn
from pateraser_fl.cli.subcommand import Commands, add_command, open_folder, report, stored
from pateraser_fl.data.ids import clean_ids, read_ids
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.methods import require


def register(commands: Commands) -> None:
    erase = add_command(commands, "erase", _erase, "erase patients, retraining only their shards")
    erase.add_argument("ids", nargs="*", metavar="ID", help="SITE:ID where a bare id is ambiguous")
    erase.add_argument("--ids-file", type=Path, metavar="FILE", help="further ids, one a line")
    erase.add_argument("--encoding", metavar="NAME", help="of that file, if it is not Unicode")
    how = erase.add_mutually_exclusive_group()
    how.add_argument("--dry-run", action="store_true", help="show the shards, and change nothing")
    how.add_argument("--defer", action="store_true", help="only file the request; `resume` completes it")
    how.add_argument("--absent", action="store_true", help="they have no stored rows: keep later ones out")

    add = add_command(commands, "add", _add, "add rows, which replace those of a known patient")
    add.add_argument(
        "--data", type=Path, nargs="+", action="extend", required=True, metavar="FILE", help="the new rows"
    )
    add.add_argument("--site-name", metavar="NAME", help="the site of all these rows")
    add.add_argument("--new-site", action="store_true", help="let sites join that the federation lacks")
    add.add_argument("--append", action="store_true", help="keep a known patient's old rows as well")
    add.add_argument("--readmit", action="store_true", help="take back patients who had asked to be erased")
    add.add_argument(
        "--settings", type=Path, metavar="FILE", help="read the rows under this file's site rules"
    )
    add_format_flags(add)

    withdraw = add_command(commands, "withdraw", _withdraw, "remove a site with its rows and updates")
    withdraw.add_argument("site", metavar="SITE")
    withdraw.add_argument("--damaged", action="store_true", help="give up a site whose store is lost")
    add_command(commands, "resume", _resume, "complete every pending request in one round")


def _erase(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        patients = [tidy(text) for text in args.ids]
        if args.ids_file is not None:
            patients += read_ids(args.ids_file, federation.settings.schema.id_column, args.encoding)
        if args.dry_run:
            require(federation.settings.method, "erase")
            shards = federation.shards_of(*patients)
            line = f"Erasing would contact {shard_list(shards)}. Nothing was changed."
            report(args, {"dry_run": True, "shards": names(shards)}, [line])
            return 0
        if args.absent:
            federation.keep_out(*clean_ids(patients))
            line = f"Patients whose later rows will be skipped: {len(patients):,}. No shard held them."
            report(args, {"kept_out": len(patients)}, [line])
            return 0
        ticket = federation.file_erasure(*patients)
        print(f"Filed as ticket {ticket.id}.", file=sys.stderr if args.json else sys.stdout, flush=True)
        with stdout_kept_clean():
            outcome = None if args.defer else federation.run_pending()
        return report_round(args, federation, outcome, {"ticket": ticket.id, "shards": names(ticket.shards)})


def _add(args: argparse.Namespace) -> int:
    from pateraser_fl.federation.intake import site_of_files, take_in

    with open_folder(args) as federation:
        settings = federation.settings
        args.shared_ids = settings.shared_ids
        with stdout_kept_clean():
            site = args.site_name or site_of_files(federation, args.data, joining=args.new_site)
            schema = replace(settings.schema, sites=(saved_settings(args) or settings).schema.sites)
            reading = read_data(args, schema, site_name=site)
            warn(reading.warnings)
            intake = take_in(
                federation, reading.cohort, join=args.new_site, append=args.append, readmit=args.readmit
            )
            outcome = federation.run_pending()
        lines = [f"Rows stored: {intake.added:,}."]
        if intake.joined:
            lines.append(f"New sites: {listed(intake.joined)}.")
        if intake.skipped:
            lines.append(f"Rows left out because their patients asked to be erased: {intake.skipped:,}.")
        return report_round(args, federation, outcome, vars(intake), lines)


def _withdraw(args: argparse.Namespace) -> int:
    opened = stored().open_without(args.folder, args.site, wait=args.wait) if args.damaged else None
    with opened or open_folder(args) as federation:
        with stdout_kept_clean():
            outcome = federation.run_pending() if args.damaged else federation.withdraw_site(args.site)
        return report_round(args, federation, outcome, {"site": args.site})


def _resume(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        lines = [] if federation.pending else ["Nothing was pending."]
        with stdout_kept_clean():
            outcome = federation.run_pending() if federation.pending else None
        return report_round(args, federation, outcome, lines=lines)
