"""Set each method's utility against what its erasures reveal to the server and to an outsider."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pateraser_fl.cli.options import dict_option, list_option, option, options_class
from pateraser_fl.cli.shell import at_least, json_text, stdout_kept_clean, warn
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import load_method
from simulations.attacks.effort import REDUCED
from simulations.attacks.leakage import measure_leakage
from simulations.attacks.suite import MOST_QUERIES
from simulations.options.inputs import load_inputs
from simulations.options.shared import InputOptions, JobsOptions, OutputOptions
from simulations.report.audit.leakage import leakage_figure, leakage_record, leakage_table
from simulations.report.studies.output import show, write_files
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
        chosen = {name: _PRESETS.get(name, (name, {})) for name in self.methods}
        for key, value in self.set.items():
            name, _, setting = key.rpartition(".")
            if name not in chosen:
                raise InputError(f"--set {key} must begin with one of the methods; {suggest(name, chosen)}")
            chosen[name] = chosen[name][0], {**chosen[name][1], setting: value}
        return {name: load_method(*method) for name, method in chosen.items()}


def main(argv: Sequence[str] | None = None) -> int:
    return LeakageOptions.run_command("python -m simulations.leakage", __doc__, _run, argv)


def _run(options: LeakageOptions) -> int:
    with stdout_kept_clean():
        methods, inputs = options.load_methods(), load_inputs(options)
        warn(inputs.reading.warnings)
        settings = inputs.requested  # each method has its own default
        queries = options.max_queries or MOST_QUERIES
        results = measure_leakage(
            inputs.cohort, settings, methods, options.erasures, queries, options.workers
        )
    records, table = [leakage_record(one) for one in results], leakage_table(results)
    json = {"erasures": options.erasures, "methods": records, "warnings": list(inputs.reading.warnings)}
    if options.out is not None:
        texts = {"results.json": json_text(json), "tables.md": table.markdown()}
        write_files(options.out, texts, {"leakage": leakage_figure(records)})
    show(json, [table, *(f"{one.name}: {one.why_not}" for one in results if one.why_not)], options.json)
    return int(all(one.exposure is None for one in results))


if __name__ == "__main__":
    sys.exit(main())
