"""What an audit found, gravest first; what it did not attack; and which defence would help."""

from collections.abc import Iterator
from typing import NamedTuple

from simulations.attacks.erasure_attacks import Exposure
from simulations.attacks.forgetting import STAGES, STAYING, Forgetting, Group, gravest
from simulations.attacks.one_shard import MaskAudit
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.suite import Audit
from simulations.report.audit.mask import figure_text, mask_unchecked, succeeds
from simulations.report.audit.sentences import NOT_ATTACKED, attack_title, auc_text, group_title
from simulations.report.formats import counted

GRAVE = 4.0
"""The gravity from which a page is red: the patient is not forgotten, or their row is mostly given away."""
_GRAVITY = {"not forgotten": 6.0, "suspect": 3.5, "inconclusive": 0.5, "forgotten": 0.0}
_REMEMBERED, _REBUILT, _SINGLED_OUT, _STAYS_EXPOSED = 3.5, 3.0, 2.0, 1.0
"""The other gravities. A rebuilt row adds up to 2 and membership up to 1, by the attack's advantage."""
_SMALL_GAIN = 0.05  # a defence helps where it leaves the server less than this share of values over guessing
_SMALL_AUC = 0.65  # and leaves an outsider less than this
_VERDICTS = {
    "forgotten": "the attack finds {group} in the original model, and after {event} does no better than "
    "after retraining",
    "not forgotten": "after {event} the attack still finds {group} better than after retraining",
    "suspect": "the attack on {group} scores far below chance, which reveals as much as a score above it",
    "inconclusive": "the attack is too weak or the sample too small to show whether {group} were forgotten; "
    "try more --shadows, fewer --patients or, under a mask, --set mask=0",
}


class Finding(NamedTuple):
    """A sentence, and how grave it is: 0 where an attack failed."""

    gravity: float
    sentence: str


def findings(audit: Audit | MaskAudit) -> list[Finding]:
    if isinstance(audit, MaskAudit):
        return [_under_the_mask(audit)]
    found = [one for measured in audit.memberships for one in _membership(audit, measured)]
    if audit.exposures:
        found += _revealed(audit.exposures[0])
        if (small := audit.small_sites) is not None:
            place = f"At the {counted(small.sites, 'smallest site')} (up to {small.patients:,} patients)"
            found += _worse_at(place, small.exposure, audit.exposures[0])
    if audit.mask:
        found += findings(audit.mask)
    return sorted(found, key=lambda one: -one.gravity)


def beats_guessing(recovery: Recovery | None) -> bool:
    """Whether an attack clearly beat guessing, at the values or at the label."""
    if recovery is None:
        return False
    return (recovery.gain.low or 0) > 0 or (recovery.label_gain.low or 0) > 0


def unchecked(audit: Audit | MaskAudit) -> list[str]:
    """What no attack was run on, so that a missing figure is not taken for the absence of a leak."""
    if isinstance(audit, MaskAudit):
        return mask_unchecked(audit)
    first, refuses = audit.exposures[0] if audit.exposures else None, audit.settings.method.refuses
    why = "the method refuses that" if "withdraw" in refuses else "there is only one site"
    gaps = {
        "the erasure of single patients, and what it reveals, since the method refuses it": first is None,
        f"a withdrawn site, since {why}": audit.withdrawal is None,
        "what a server can rebuild, since no message of an erasure held any numbers": first
        and not first.server,
        "membership in a tiny shard, since no attack reads this method's update": any(
            one.presence is None for one in audit.tiny_shards
        ),
    }
    tried = {one.attack for found in first.attempts.values() for one in found} if first else set()
    gaps |= {f"anything by {name}, which gave no estimate": name not in tried for name in audit.own_attacks}
    lines = [f"{NOT_ATTACKED.capitalize()}: {gap}." for gap, applies in gaps.items() if applies]
    return lines + unchecked(audit.mask) if audit.mask else lines


def advice(audit: Audit) -> list[str]:
    """For each leak that was found, the defence that helps against it, with this audit's figures."""
    lines = []
    if audit.mask and not audit.mask.mask:
        lines.append("The mask is off; leave out --set mask=0 to hide erased rows from a party that watches.")
    if any(one.verdict == "not forgotten" for one in audit.memberships):
        lines.append(
            "To forget, use a method whose erasure equals retraining, such as exact; batches do not help."
        )
    if any(map(_remembers, audit.memberships)):
        lines.append(
            "Against the server's memory, use a method that keeps no history, or train again without it."
        )
    if audit.exposures and _leaks(audit.exposures[0]):
        lines += [_batching(audit), *_private(audit)]
    if audit.small_sites and any(_worse_at("", audit.small_sites.exposure, audit.exposures[0])):
        lines.append(
            "Small sites expose their patients more: raise min_patients, or let them join a larger one."
        )
    return lines


def _membership(audit: Audit, measured: Forgetting) -> Iterator[Finding]:
    group, event = measured.decisive, "erasure" if measured is audit.forgetting else "withdrawal"
    reason = _VERDICTS[group.verdict].format(group=group_title(group.name), event=event)
    size = f"AUC among {measured.patients:,} patients"
    yield Finding(
        _GRAVITY[group.verdict], f"{group.verdict.capitalize()}: {reason} ({size}: {_aucs(group)})."
    )
    if _remembers(measured):
        kept, worlds = gravest(measured.history), measured.shadows + measured.trials
        finds = kept.verdict == "not forgotten"
        stale = f"in {measured.stale_worlds:,} of {worlds:,} federations it keeps an array computed with them"
        attack = f"the attack {'finds' if finds else 'is not shown to find'} {group_title(kept.name)} in it"
        evidence = f"{stale}, and {attack}" if measured.stale_worlds else attack
        yield Finding(
            _REMEMBERED if finds else _STAYS_EXPOSED,
            f"The server's memory outlives the {event} of patients: {evidence} ({size}: {_aucs(kept)}).",
        )
    for one in measured.groups:
        if one.name == STAYING and one.verdict == "exposed":
            sentence = f"One model tells whether a patient who stays is in it ({size}: {one.erased.auc:.2f})."
            yield Finding(_STAYS_EXPOSED, sentence)
        if one.both_models is not None and one.both_models.low > 0.5:
            yield Finding(
                _SINGLED_OUT + 2 * (one.both_models.auc - 0.5),
                "An outsider with the models from before and after a withdrawal tells who was at that site "
                f"({size}: {auc_text(one.both_models)}).",
            )


def _under_the_mask(audit: MaskAudit) -> Finding:
    values, outcome, who = (one for one in audit.answers if one.case == "server")
    if values.masked is None:
        return Finding(0.0, "The mask was not attacked, since a shard of that size gave no model.")
    gravity = _SINGLED_OUT if any(succeeds(one, one.masked) for one in audit.answers) else 0.0
    if succeeds(values, values.masked):
        gravity = _REBUILT + 2 * values.masked.figure.mean
    sentence = (
        f"Over {audit.erasures:,} erasures at one shard of {audit.patients:,} patients, a server that "
        f"watches gains {figure_text(values, values.masked)} points of the values and "
        f"{figure_text(outcome, outcome.masked)} of the outcome."
    )
    if who.masked is not None:
        sentence += (
            f" It tells whether a row that it knows was erased with AUC {figure_text(who, who.masked)}."
        )
    return Finding(gravity, sentence)


def _remembers(measured: Forgetting) -> bool:
    return bool(measured.history) and (
        measured.stale_worlds > 0 or gravest(measured.history).verdict == "not forgotten"
    )


def _aucs(group: Group) -> str:
    return ", ".join(f"{stage} {getattr(group, stage).auc:.2f}" for stage in STAGES)


def _revealed(exposure: Exposure) -> Iterator[Finding]:
    parties = {
        "A server that keeps its messages": exposure.server,
        "A reader of the server's memory before and after": exposure.history,
        "An outsider with both models": exposure.outsider_rebuilds,
    }
    for party, recovery in parties.items():
        if recovery is None:
            continue
        result, gravity = "did no better than guessing", 0.0
        if beats_guessing(recovery):
            at = "" if (recovery.gain.low or 0) > 0 else " at the label alone"
            result = f"beats guessing{at}, by {attack_title(recovery)}"
            gravity = _REBUILT + 2 * max(recovery.gain.mean, 0) / max(1 - recovery.guessed_values.mean, 1e-9)
        yield Finding(
            gravity,
            f"{party} {result}: {recovery.values.mean:.1%} of an erased patient's values and "
            f"{recovery.label.mean:.0%} of the labels are right, where guessing gets "
            f"{recovery.guessed_values.mean:.1%} and {recovery.guessed_label.mean:.0%}.",
        )
    roc, start = exposure.outsider, "An outsider with the models from before and after"
    if exposure.outsider_with_every_model.auc > roc.auc:
        roc = exposure.outsider_with_every_model
        start = "An outsider who keeps every model"
    if roc.low > 0.5:
        yield Finding(
            _SINGLED_OUT + 2 * (roc.auc - 0.5), f"{start} tells who was erased with AUC {auc_text(roc)}."
        )
    else:
        yield Finding(0.0, f"{start} did not beat chance at who was erased: AUC {auc_text(roc)}.")


def _worse_at(place: str, there: Exposure, overall: Exposure) -> Iterator[Finding]:
    """Findings only where the intervals do not overlap."""
    if there.server and overall.server and (there.server.gain.low or 0) > (overall.server.gain.high or 0):
        rebuilt = f"{there.server.values.mean:.1%} of the values, against {overall.server.values.mean:.1%}"
        yield Finding(_REBUILT, f"{place} the server rebuilds more: {rebuilt} overall.")
    if there.outsider.low > overall.outsider.high:
        aucs = f"{there.outsider.auc:.2f}, against {overall.outsider.auc:.2f}"
        yield Finding(_SINGLED_OUT, f"{place} an outsider tells better who was erased: AUC {aucs} overall.")


def _leaks(exposure: Exposure) -> bool:
    return any(one.gravity for one in _revealed(exposure))


def _left(exposure: Exposure) -> str:
    outsider = f"an outsider's AUC is {exposure.outsider.auc:.2f}"
    if exposure.server is None:
        return outsider
    return f"the server is {100 * exposure.server.gain.mean:+z.1f} points from guessing and {outsider}"


def _is_small(exposure: Exposure) -> bool:
    gain = 0.0 if exposure.server is None else exposure.server.gain.mean
    return gain < _SMALL_GAIN and exposure.outsider.auc < _SMALL_AUC


def _batching(audit: Audit) -> str:
    batches = audit.exposures[1:]
    if not batches:
        return "Batching requests may help, but no batch was measured; see --batches."
    if enough := [one for one in batches if _is_small(one)]:
        return (
            f"Batching helps, without a guarantee: at {enough[0].batch} requests a round, {_left(enough[0])}."
        )
    most = batches[-1]
    return f"Batching is not enough at {most.batch} requests a round, the most tried: {_left(most)}."


def _private(audit: Audit) -> Iterator[str]:
    if (defence := audit.private) is None:
        yield "A smaller --epsilon adds more noise."
    elif defence.exposure is None:
        yield "Method private bounds what erasures reveal, but could not be measured here; give --range."
    else:
        known = audit.auroc is not None and defence.auroc is not None
        cost = f"; AUROC moves by {100 * ((defence.auroc or 0) - (audit.auroc or 0)):+z.1f} points" * known
        yield (
            f"Method private at ε = {defence.method.epsilon:g} has a guarantee outside simulations; "
            "here, for single requests, "
            f"{_left(defence.exposure)}{cost}."
        )
