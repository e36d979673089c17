"""The options of each simulation command. A new flag, with its Python keyword, is one more field here."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from pateraser_fl import InputError, Method, Private, Schema, Settings
from pateraser_fl.cli.options import (
    as_list,
    dict_option,
    key_value,
    list_option,
    option,
    options_class,
    pair,
    switch,
)
from pateraser_fl.cli.settings_flags import MethodOptions, name_or_method
from pateraser_fl.cli.shell import at_least, comma_list, warn
from pateraser_fl.methods.registry import (
    is_researchers,
    load_method,
    method_class,
    method_name,
)
from simulations.cohorts.untrained import Untrained
from simulations.options.shared import (
    DataDirOptions,
    ErasureOptions,
    InputOptions,
    JobsOptions,
    OutputOptions,
    optionally_named,
    without_repeats,
)
from simulations.unlearning import METHODS

RUNTIMES = ("in-process", "ray")
USUAL_METHODS = {name: name for name in ("exact", "paper", "retrain", "average", "random")}
_SWEEP_ALIASES = {
    "erase_random": "erased",
    "training_share": "train_share",
    "shards_per_site": "shards",
}


@options_class
class RunOptions(OutputOptions, ErasureOptions, MethodOptions):
    """The options of `simulations.run`."""

    list_scenarios: bool = switch("describe the built-in scenarios, and exit")
    runtime: str = option(
        "where the clients run (in-process)", default=RUNTIMES[0], choices=RUNTIMES
    )
    predict: bool = switch(
        "score the predicted risks, beside pooled logistic regression and boosting, or Cox regression"
    )
    leave_site_out: bool = switch("score each site's risks under a model and a gallery without it")


def _named_method(given: Any) -> tuple[str, str | Method]:
    """A method with the name that tables show."""
    name, method = optionally_named(given)
    method = name_or_method(method)
    if isinstance(method, str):
        return name or method, method
    usual = type(method).__name__ if is_researchers(method) else method_name(method)
    return name or usual, method


def _can_take(method: str, schema: Schema) -> bool:
    try:
        Settings(schema, load_method(method))
    except InputError as error:
        warn([f"Method {method} is left out. {error}"])
        return False
    return True


def _sweep(given: Any) -> tuple[str, tuple[str, ...]]:
    name, values = pair(given)
    method, dot, setting = name.rpartition(".")
    key = method + dot + setting.replace("-", "_")
    key = _SWEEP_ALIASES.get(key, key)
    if isinstance(values, str):  # the rule sizes:5,3,1 has commas of its own
        values = re.split(r",(?=\s*[a-z])", values) if key == "split" else comma_list(values)
    texts = tuple(str(value).strip() for value in as_list(values))
    if not texts:
        raise InputError(f"The sweep of {key} has no values; give some, or leave it out.")
    return key, texts


@options_class
class CompareOptions(OutputOptions, JobsOptions, ErasureOptions):
    """The options of `simulations.compare`. `methods` maps the name that tables show to the method."""

    methods: Mapping[str, str | Method] = list_option(
        "names as for run's --method; NAME=METHOD names one in all output, --set and --sweep; "
        "all stands for exact, the federated unlearning methods and the controls that can take the data "
        f"({','.join(USUAL_METHODS)}; with --time exact,curves)",
        "A,B",
        lambda text: [_named_method(item) for item in comma_list(text)],
        USUAL_METHODS,
        item=_named_method,
        gather=partial(
            without_repeats,
            "A method is named twice; name each as NAME=METHOD, or use --sweep METHOD.KEY=A,B.",
        ),
        aliases=["--method"],
        group="comparison",
    )
    seeds: int = option(
        "how many, from --seed up; each draws the split, simulated sites, shards and requests (5)",
        "N",
        at_least(1),
        5,
        group="comparison",
    )
    set: Mapping[str, Any] = dict_option(
        "a setting of that method, which wins, or of all that have it; repeat it for more",
        "[METHOD.]KEY=VALUE",
        group="comparison",
    )
    sweep: Mapping[str, tuple[str, ...]] = dict_option(
        "vary shards, erased, batch, train_share, test_share, sites, split or a method's [METHOD.]KEY; "
        "several sweeps give every combination; a smaller number erased is the first of the same patients",
        "KEY=A,B,C",
        parse=lambda text: [_sweep(*key_value(text))],
        item=_sweep,
        gather=partial(
            without_repeats, "Two sweeps vary the same setting; give all its values in one."
        ),
        group="comparison",
    )
    validation: bool = switch(
        "score a share of the training patients, never the test ones",
        group="comparison",
    )
    tune: bool = switch(
        "choose each method's settings from its grid, by the mean gap to retraining on validation "
        "patients; then report on the test patients",
        group="comparison",
    )
    tune_budget: int | None = option(
        "the settings that each method may try for each seed, its defaults among them (8)",
        "N",
        at_least(2),
        group="comparison",
    )
    retrainings: int = option(
        "further ones, from other starting weights, by which a verdict judges (5); with 0, no approximate "
        "method can pass, and the fair costs are skipped",
        "N",
        at_least(0),
        5,
        group="comparison",
    )
    audit: bool = switch(
        "add the privacy audit's headline figures, which train many more models",
        group="comparison",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tune_budget and not self.tune:
            raise InputError("--tune-budget limits the tuning; add --tune.")
        if "sites" in self.sweep and self.sites is None:
            # Checked as for --sites; each run deals the input again.
            object.__setattr__(self, "sites", 1)

    @property
    def method_settings(self) -> dict[str, Any]:
        """The methods' settings, by `KEY` for all that have it or by `METHOD.KEY`."""
        return {**self.privacy, **self.set}

    def choose_settings(self, schema: Schema) -> Settings:
        settings = super().choose_settings(schema)
        return replace(settings, validation=self.validation or settings.validation)

    def choose_method(self, saved: Method) -> Method:
        """A stand-in, so that the default method's limits bind no other. Each trial has its own."""
        return saved if self.saved else Untrained()

    def methods_for(self, schema: Schema) -> dict[str, str | Method]:
        """In which `all` is spelt out: those that are not named beside it, and that can take such rows."""
        if schema.time and self.methods is USUAL_METHODS:
            return {"exact": "exact", "curves": "curves"}
        methods: dict[str, str | Method] = {}
        for name, given in self.methods.items():
            if name == given == "all":
                others = [one for one in ("exact", *METHODS, "ignore") if one not in self.methods]
                methods |= {one: one for one in others if _can_take(one, schema)}
            else:
                methods[name] = given
        return methods


@options_class
class AuditOptions(OutputOptions, JobsOptions, InputOptions, MethodOptions):
    """The options of `simulations.audit`."""

    patients: int = option(
        "patients in each federation of the membership attack (100)",
        "N",
        at_least(20),
        100,
        group="audit",
    )
    shadows: int | None = option(
        "federations that teach that attack; as many again score it (256; 32 for a slow method)",
        "N",
        at_least(32),
        group="audit",
    )
    erasures: int | None = option(
        "patients erased for each figure of the other attacks (200; 400 for the mask; 30 for a slow method)",
        "N",
        at_least(20),
        group="audit",
    )
    batches: tuple[int, ...] = list_option(
        "requests a round to measure besides 1 (4,16,64,256; 16 for a slow method)",
        "N,N",
        lambda text: [at_least(1)(item) for item in comma_list(text)],
        item=lambda size: at_least(1)(str(size)),
        action="store",
        group="audit",
    )
    attacks: tuple[Any, ...] = list_option(
        "reconstruction attacks of your own, run beside the built-in ones",
        "MODULE:FUNCTION",
        item=lambda attack: attack,
        aliases=["--attack"],
        group="audit",
    )
    only_mask: bool = switch("run only the attacks on one shard's mask", group="audit")
    shard_patients: int = option(
        "patients in that shard (2000)", "N", at_least(40), 2000, group="audit"
    )
    seeds: int = option(
        "how many such shards, from --seed up (1)", "N", at_least(1), 1, group="audit"
    )

    def choose_method(self, saved: Method) -> Method:
        chosen = self.method or saved
        kind = method_class(chosen) if isinstance(chosen, str) else chosen
        if kind.has_budget:
            return super().choose_method(saved)
        return MethodOptions(method=self.method, set=self.set).choose_method(saved)

    def defence(self, audited: Method) -> Private:
        """With any method but `private`, the privacy options set the defence that is measured beside it."""
        options = {} if audited.has_budget else self.privacy
        return cast(Private, load_method("private", options))


@options_class
class StudyOptions(OutputOptions, JobsOptions, DataDirOptions):
    """The options that `simulations.paper` and `simulations.ablation` share."""

    datasets: tuple[str, ...] = list_option(
        "the data sets (default: all found)", "A,B", action="store", group="experiment"
    )
    quick: bool = switch("a check that it runs, too noisy to quote", group="experiment")
    seeds: int | None = option("the number of splits", "N", at_least(1), group="experiment")
    max_queries: int | None = option(
        "held-out rows scored a split", "N", at_least(1), group="experiment"
    )
