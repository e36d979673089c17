"""Measure what erasure removes from a model, what it reveals, and what the defences cost."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from typing import cast

from pateraser_fl.cli.settings_flags import privacy_options, saved_settings
from pateraser_fl.cli.shell import (
    Parser,
    at_least,
    comma_list,
    console,
    json_text,
    run_command,
    stdout_kept_clean,
    warn,
)
from pateraser_fl.learning.private import Private
from pateraser_fl.methods import load_method, method_class, method_name
from pateraser_fl.storage.files import staged
from simulations.attacks import findings
from simulations.attacks.audit_json import audit_json
from simulations.attacks.audit_page import audit_page
from simulations.attacks.suite import Audit, Effort, run_audit
from simulations.inputs import Inputs, add_input_flags, load_inputs
from simulations.outputs import add_output_flags, check_folder
from simulations.report.reproduce import reproducing_command

_PROG = "python -m simulations.audit"


def main(argv: Sequence[str] | None = None) -> int:
    parser, usual = Parser(prog=_PROG, description=__doc__), Effort()
    add_input_flags(parser)
    group = parser.add_argument_group("audit")
    for name, lowest, meaning in (
        ("patients", 20, "patients in each federation of the membership attack"),
        ("shadows", 32, "federations that teach that attack; as many again score it"),
        ("erasures", 20, "patients erased for each figure of the other attacks"),
    ):
        default = getattr(usual, name)
        group.add_argument(
            f"--{name}", type=at_least(lowest), default=default, metavar="N", help=f"{meaning} ({default})"
        )
    group.add_argument(
        "--batches",
        type=_sizes,
        default=usual.batches,
        metavar="N,N",
        help=f"requests a round to measure besides 1 ({','.join(map(str, usual.batches))})",
    )
    add_output_flags(parser)
    return run_command(parser, partial(_run, command=reproducing_command(_PROG, argv)), argv)


def _sizes(text: str) -> list[int]:
    return [at_least(1)(item) for item in comma_list(text)]


def _run(args: argparse.Namespace, command: str) -> int:
    check_folder(args.out)
    with stdout_kept_clean():
        private = _take_defence(args)
        inputs = load_inputs(args)
        warn(inputs.reading.warnings)
        queries = args.max_queries or Effort.max_queries
        effort = Effort(args.patients, args.shadows, args.erasures, args.batches, queries, private)
        audit = run_audit(inputs.cohort, inputs.settings, effort)
    results = json_text(audit_json(inputs, audit))
    if args.out is not None:
        with staged(args.out) as folder:
            (folder / "results.json").write_text(results, encoding="utf-8")
            (folder / "settings.toml").write_text(inputs.settings_text(), encoding="utf-8")
            (folder / "report.html").write_text(audit_page(inputs, audit, command), encoding="utf-8")
    if args.json:
        sys.stdout.write(results)
    else:
        _print(inputs, audit)
        if args.out is not None:
            console().print(f"Report: {args.out / 'report.html'}")
    return 0


def _take_defence(args: argparse.Namespace) -> Private:
    """With any method but `private`, the privacy flags set the defence that is measured beside it."""
    options, saved = privacy_options(args), saved_settings(args)
    name = args.method or ("exact" if saved is None else method_name(saved.method))
    if issubclass(method_class(name), Private):
        return Private()
    vars(args).update(dict.fromkeys(options))
    return cast(Private, load_method("private", options))


def _print(inputs: Inputs, audit: Audit) -> None:
    out = console()
    out.print(
        f"Privacy audit of method {method_name(audit.settings.method)}. {findings.patients_line(inputs)}\n",
        style="bold",
    )
    findings.forgetting_table(audit.forgetting).print(out)
    out.print(findings.forgetting_setup(audit.forgetting) + "\n")
    findings.revealed_table(audit).print(out)
    out.print("\n".join([findings.revealed_setup(audit), *findings.private_notes(audit)]) + "\n")
    findings.tiny_table(audit).print(out)
    for note in audit.notes:
        out.print(f"Note: {note}")
    for sentence in (findings.forgetting_sentence(audit), *findings.revealed_sentences(audit)):
        out.print(sentence, style="bold")


if __name__ == "__main__":
    sys.exit(main())
