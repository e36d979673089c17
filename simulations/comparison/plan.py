"""What a comparison runs: each method, at each point of the sweeps, with each seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any, TypeAlias

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.method import Method
from pateraser_fl.methods import load_method, method_class, method_name, method_options
from pateraser_fl.settings import Settings
from simulations.inputs import Inputs
from simulations.scenarios.scenario import Scenario
from simulations.splits import Split

Point: TypeAlias = Mapping[str, Any]
"""The swept values of a run. It lacks the keys that do not apply to the run's method."""

_ALIASES = {"erase_random": "erased", "training_share": "train_share", "shards_per_site": "shards"}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A comparison, apart from its data.

    Attributes:
        methods: short names or `module:Class`. The first is the one that the others are paired with.
        seeds: how many, counted up from the settings' seed.
        options: the methods' settings, by `KEY` for all that have it or by `METHOD.KEY`.
        sweeps: the values to try, by a key of `SWEEPS` or a method's. Several give every combination.
        listed: patients to erase, before the `erased` random ones.
        batch: requests a round.
        scenario: a timeline, which takes the place of those requests.
        audit: add the privacy audit's headline figures to each run.
    """

    methods: Sequence[str]
    seeds: int = 5
    options: Mapping[str, Any] = field(default_factory=dict)
    sweeps: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    listed: Sequence[PatientRef] = ()
    erased: int = 10
    batch: int = 1
    max_queries: int | None = None
    scenario: Scenario | None = None
    audit: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    """One method at one point, with the seed of its settings."""

    method: str
    point: Point
    settings: Settings
    split: Split | None
    erased: int
    batch: int
    scenario: Scenario | None

    def dealt(self, cohort: Cohort) -> Cohort:
        """The input, dealt to this run's simulated sites if it has any."""
        return cohort if self.split is None else self.split.apply(cohort, self.settings.seed)

    def with_settings(self, **changes: Any) -> "Run":
        return replace(self, settings=replace(self.settings, **changes))

    def with_batch(self, batch: int) -> "Run":
        if self.scenario is None:
            return replace(self, batch=batch)
        return replace(
            self, scenario=replace(self.scenario, policy=replace(self.scenario.policy, batch=batch))
        )

    def with_split(self, sites: int | None = None, rule: str | None = None) -> "Run":
        if self.split is None:
            raise InputError("Only simulated sites can be swept; add --sites N.")
        split = Split.parse(sites or self.split.sites, rule or str(self.split))
        return replace(self.with_settings(shards={}), split=split)


@dataclass(frozen=True)
class _Sweep:
    """How a value is read, what it must be, and what it changes."""

    read: Callable[[str], Any]
    wanted: str
    allows: Callable[[Any], bool]
    apply: Callable[[Run, Any], Run]


_COUNT = (int, "a whole number from 1 up", lambda count: count >= 1)
_SHARE = (float, "a share above 0 and below 1", lambda share: 0 < share < 1)
SWEEPS = {
    "shards": _Sweep(*_COUNT, lambda run, count: run.with_settings(shards={}, shards_per_site=count)),
    "erased": _Sweep(
        int, "a whole number from 0 up", lambda count: count >= 0, lambda run, n: replace(run, erased=n)
    ),
    "batch": _Sweep(*_COUNT, Run.with_batch),
    "train_share": _Sweep(*_SHARE, lambda run, share: run.with_settings(test_share=round(1 - share, 12))),
    "test_share": _Sweep(*_SHARE, lambda run, share: run.with_settings(test_share=share)),
    "sites": _Sweep(*_COUNT, lambda run, count: run.with_split(sites=count)),
    "split": _Sweep(str, "a rule for --split", bool, lambda run, rule: run.with_split(rule=rule)),
}


def sweep_key(text: str) -> str:
    """A key as the results spell it."""
    method, dot, key = text.rpartition(".")
    key = key.replace("-", "_")
    return f"{method}.{key}" if dot else _ALIASES.get(key, key)


def plan_runs(plan: Plan, inputs: Inputs) -> list[Run]:
    """Every run, by method, point and seed. Whatever is wrong with the plan is refused here."""
    settings = replace(inputs.settings, shards=inputs.fixed_shards)  # each method has its own default
    methods = _load_methods(plan, settings)
    sweeps = {sweep_key(key): values for key, values in plan.sweeps.items()}
    if len(sweeps) < len(plan.sweeps) or {"train_share", "test_share"} <= sweeps.keys():
        raise InputError("Two sweeps vary the same setting; give all its values in one.")
    if sweeps.keys() & {"seed", "method"}:
        raise InputError("Seeds and methods are not swept; use --seeds N and --methods A,B.")
    if plan.scenario is not None and "erased" in sweeps:
        raise InputError(
            "A scenario has its own requests, so erased cannot be swept; edit its events instead."
        )
    for key in sweeps.keys() - SWEEPS.keys():
        _check_key(key, {name: type(method) for name, method in methods.items()}, also=list(SWEEPS))
    bases = (
        Run(name, {}, replace(settings, method=method), inputs.split, plan.erased, plan.batch, plan.scenario)
        for name, method in methods.items()
    )
    return [
        run.with_settings(seed=seed)
        for base in bases
        for run in _points(base, sweeps)
        for seed in range(settings.seed, settings.seed + plan.seeds)
    ]


def _load_methods(plan: Plan, settings: Settings) -> dict[str, Method]:
    if not plan.methods or plan.seeds < 1:
        raise InputError("A comparison needs at least one method and one seed.")
    if len(set(plan.methods)) < len(plan.methods):
        raise InputError("A method is named twice; to try its settings, use --sweep METHOD.KEY=A,B.")
    saved = {method_name(settings.method): method_options(settings.method)}
    if plan.scenario is not None and (table := plan.scenario.table.get("settings", {})).get("set"):
        saved[table.get("method", "exact")] = table["set"]
    kinds = {name: method_class(name) for name in plan.methods}
    for key in plan.options:
        _check_key(key, kinds)
    general_first = sorted(plan.options.items(), key=lambda item: "." in item[0])
    swept_first = [(key, values[0]) for key, values in plan.sweeps.items() if sweep_key(key) not in SWEEPS]
    return {
        name: load_method(
            name,
            saved.get(name, {})
            | {
                own: value for key, value in general_first + swept_first if (own := _own_key(key, name, kind))
            },
        )
        for name, kind in kinds.items()
    }


def _points(base: Run, sweeps: Mapping[str, Sequence[Any]]) -> Iterator[Run]:
    """The run at each combination of the values that apply to its method."""
    method = base.settings.method
    general = [key for key in sweeps if key in SWEEPS and not (key == "shards" and method.pools_sites)]
    own = {key: _own_key(key, base.method, type(method)) for key in sweeps if key not in SWEEPS}
    keys = [key for key in sweeps if key in general or own.get(key)]
    seen = []
    for values in product(*(sweeps[key] for key in keys)):
        given, run = dict(zip(keys, values, strict=True)), base
        options = {name: given[key] for key, name in own.items() if name}
        run = run.with_settings(method=load_method(base.method, _all_options(method) | options))
        for key in general:
            given[key] = _read(key, given[key])
            run = SWEEPS[key].apply(run, given[key])
        point = given | {
            key: plain_value(getattr(run.settings.method, name)) for key, name in own.items() if name
        }
        if point not in seen:
            seen.append(point)
            yield replace(run, point=point)


def _read(key: str, given: Any) -> Any:
    sweep = SWEEPS[key]
    try:
        if sweep.allows(value := sweep.read(str(given))):
            return value
    except ValueError:
        pass
    raise InputError(f"Each value of {key} must be {sweep.wanted}, got {given!r}.")


def plain_value(value: Any) -> Any:
    """A setting's value as JSON can hold it."""
    return value if isinstance(value, bool | int | float) else "none" if value is None else str(value)


def _all_options(method: Method) -> dict[str, Any]:
    """Unlike `method_options`, it keeps a None that replaced a default."""
    return {name: getattr(method, name) for name in _setting_names(type(method))}


def _setting_names(kind: type[Method]) -> list[str]:
    return [item.name for item in fields(kind) if item.init]


def _own_key(key: str, name: str, kind: type[Method]) -> str | None:
    """The method's setting that `KEY` or `METHOD.KEY` names, if it names one."""
    method, _, own = key.rpartition(".")
    own = own.replace("-", "_")
    return own if method in ("", name) and own in _setting_names(kind) else None


def _check_key(key: str, kinds: Mapping[str, type[Method]], also: Sequence[str] = ()) -> None:
    if any(_own_key(key, name, kind) for name, kind in kinds.items()):
        return
    method, _, own = key.rpartition(".")
    if not method:
        known = [*also, *(setting for kind in kinds.values() for setting in _setting_names(kind))]
        raise InputError(f"None of the compared methods has a setting {own!r}; {suggest(own, known)}")
    if method not in kinds:
        raise InputError(f"{key!r} is for a method that is not compared; {suggest(method, kinds)}")
    raise InputError(f"Method {method} has no setting {own!r}; {suggest(own, _setting_names(kinds[method]))}")
