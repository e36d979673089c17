"""Set each method's utility against what its erasures reveal to the server and to an outsider."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pateraser_fl import Method, load_method
from pateraser_fl.cli.options import dict_option, list_option, option, options_class
from pateraser_fl.cli.shell import at_least, json_text, stdout_kept_clean, warn
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.scoring import score_name
from simulations.attacks.leakage import measure_leakage
from simulations.attacks.suite import MOST_QUERIES, REDUCED
from simulations.options.inputs import load_inputs
from simulations.options.shared import InputOptions, JobsOptions, OutputOptions
from simulations.report.audit.leakage import leakage_report
from simulations.report.audit.output import record_json
from simulations.report.render import print_report, write_report
from simulations.unlearning import METHODS

_OURS = ("exact", "unmasked", "curves", "paper", "private")
_PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "unmasked": ("exact", {"mask": 0}),
    "correlated": ("private", {"noise": "correlated"}),
}


@options_class
class LeakageOptions(OutputOptions, JobsOptions, InputOptions):
    """The options of `simulations.leakage`."""

    methods: tuple[str, ...] = list_option(
        "short names or module:Class; unmasked is exact with mask=0 "
        f"(default: {','.join(_OURS)} and the federated unlearning methods)",
        "A,B",
        default=(*_OURS, *METHODS),
        group="audit",
    )
    set: Mapping[str, Any] = dict_option(
        "a setting of that method; repeat it for more", "METHOD.KEY=VALUE", group="audit"
    )
    erasures: int = option(
        f"erasures scored for each method; as many again teach the attacks ({REDUCED.erasures})",
        "N",
        at_least(20),
        REDUCED.erasures,
        group="audit",
    )

    def load_methods(self) -> dict[str, Method]:
        """The methods by the names of `--methods`, each with its part of `--set`."""
        given: dict[str, dict[str, Any]] = {name: {} for name in self.methods}
        for key, value in self.set.items():
            name, _, setting = key.rpartition(".")
            if name not in given:
                raise InputError(
                    f"--set {key} must begin with one of the methods; {suggest(name, given)}"
                )
            given[name][setting] = value
        methods = {}
        for name, settings in given.items():
            method, preset = _PRESETS.get(name, (name, {}))
            methods[name] = load_method(method, preset | settings)
        return methods


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's. The status is 1 if no method was attacked."""
    return LeakageOptions.run_command("python -m simulations.leakage", __doc__, _run, argv)


def _run(options: LeakageOptions) -> int:
    with stdout_kept_clean():
        methods = options.load_methods()
        inputs = load_inputs(options)
        warnings = inputs.reading.warnings
        warn(warnings)
        results = measure_leakage(
            inputs,
            methods,
            options.erasures,
            options.max_queries or MOST_QUERIES,
            options.workers,
        )
    report = leakage_report(results, score_name(inputs.settings.schema), warnings)
    records = list(map(record_json, results))
    text = json_text({"erasures": options.erasures, "methods": records, "warnings": warnings})
    if options.out is not None:
        write_report(options.out, report, {"results.json": text})
    if options.json:
        sys.stdout.write(text)
    else:
        print_report(report)
    return 0 if any(result.revealed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
