"""What an audit found, gravest first, with the defence against each; and what it did not attack."""

from collections.abc import Iterator
from typing import NamedTuple

from pateraser_fl import Settings
from simulations.attacks.erasure_attacks import Exposure
from simulations.attacks.membership import STAGES, STAYING, Group, Membership, gravest
from simulations.attacks.one_shard import MaskAudit
from simulations.attacks.suite import Audit
from simulations.experiment.schema_changes import schema_remark
from simulations.report.audit.sections import NAMES, auc_text, score_text

GRAVE = 4.0
"""The gravity from which a page is red: the patient is not forgotten, or their row is mostly given away."""
_VERDICTS = {"not forgotten": 6.0, "suspect": 3.5, "inconclusive": 0.5, "forgotten": 0.0}
_REMEMBERED = 3.5
_REBUILT = 3.0  # plus up to 2, by the attack's advantage
_SINGLED_OUT = 2.0  # plus up to 1, likewise
_STAYS_EXPOSED = 1.0
_NEXT_STEPS = {
    "not forgotten": "To forget, use a method whose erasure equals retraining, such as exact; batches do not "
    "help.",
    "suspect": "An attack far below chance reveals as much as one above it; try another --seed.",
    "inconclusive": "For a verdict on forgetting, try more --shadows, fewer --patients or, under a mask, "
    "--set mask=0.",
}
_NO_HISTORY = (
    "Against the server's memory, use a method that keeps no history, or train again without it."
)
_DEFENCES = (
    "Against what an erasure reveals, take larger batches, a higher min_patients, or method private with a "
    "small --epsilon. The tables have the effect and the cost of each."
)
_MASK_ON = (
    "Keep the mask on against a party that watches; against what it leaves, take method private."
)


class Finding(NamedTuple):
    """The result of one attack. Its `gravity` is 0 where the attack failed."""

    gravity: float
    attack: str
    result: str
    evidence: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.attack}: {self.result} ({self.evidence})."


def findings(audit: Audit) -> list[Finding]:
    """All findings, the gravest first."""
    found: list[Finding] = []
    for event, measured in audit.memberships.items():
        found += _membership(event, measured)
    if audit.revealed:
        found += _revealed(audit.revealed[0])
    small = audit.small_sites
    if small:
        there = _revealed(small.revealed, f" at sites of up to {small.patients:,} patients")
        found += [finding for finding in there if finding.gravity]
    if audit.mask:
        found.append(_under_the_mask(audit.mask))
    return sorted(found, key=lambda finding: -finding.gravity)


def advice(audit: Audit) -> list[str]:
    """What would help against the leaks that were found, the gravest first."""
    lines = [finding.advice for finding in findings(audit) if finding.gravity and finding.advice]
    return list(dict.fromkeys(lines))


def unchecked(audit: Audit, settings: Settings) -> list[str]:
    """What no attack was run on, so that a missing figure is not taken for the absence of a leak."""
    method = settings.method
    gaps = []
    if settings.schema.time:
        gaps.append("the length of a patient's follow-up; the label here is the event alone")
    if audit.effort and not audit.revealed:
        gaps.append(
            "the erasure of single patients, and what it reveals, since the method refuses it"
        )
    if audit.effort and not audit.withdrawal:
        why = (
            "the method refuses that" if "withdraw" in method.refuses else "there is only one site"
        )
        gaps.append(f"a withdrawn site, since {why}")
    if audit.revealed and not audit.revealed[0].server:
        gaps.append("what a server can rebuild, since no message of an erasure held any numbers")
    if not all(shard.presence for shard in audit.tiny_shards):
        gaps.append("membership in a tiny shard, since no attack reads this method's update")
    gaps += [f"anything by {name}, which gave no estimate" for name in audit.idle_attacks]
    lines = [f"Not attacked: {gap}." for gap in gaps]

    # An attack that fails even without a mask says nothing about the mask.
    untried = []
    blind = []
    for answer in audit.mask.answers if audit.mask else ():
        asked = f"{NAMES[answer.case]}, {NAMES[answer.secret]}"
        if answer.masked is None:
            untried.append(asked)
        elif not answer.succeeds(answer.masked) and not answer.succeeds(answer.unmasked):
            blind.append(asked)
    if untried:
        lines.append(
            f"Not attacked under the mask, for lack of patients or updates: {'; '.join(untried)}."
        )
    if blind:
        lines.append(
            f"Unchecked under the mask, with no clear success at mask=0: {'; '.join(blind)}."
        )
    if audit.schema_changes is None:
        lines.append(schema_remark(None))
    return lines


def _membership(event: str, measured: Membership) -> Iterator[Finding]:
    def evidence(group: Group) -> str:
        aucs = ", ".join(f"{stage} {getattr(group, stage).auc:.2f}" for stage in STAGES)
        return f"AUC on {NAMES[group.name]} in federations of {measured.patients:,}: {aucs}"

    verdict = measured.verdict
    yield Finding(
        _VERDICTS[verdict],
        f"Membership in the model after {event}",
        verdict,
        evidence(gravest(measured.groups)),
        _NEXT_STEPS.get(verdict, ""),
    )
    if measured.history:
        group = gravest(measured.history)
        is_found = group.verdict == "not forgotten"
        if is_found or measured.stale_worlds:
            yield Finding(
                _REMEMBERED if is_found else _STAYS_EXPOSED,
                f"Membership in the server's memory after {event}",
                "not forgotten" if is_found else "an array outlives it",
                f"{evidence(group)}; a stale array in {measured.stale_worlds:,} federations",
                _NO_HISTORY,
            )
    for group in measured.groups.values():
        if group.name == STAYING and group.verdict == "exposed":
            yield Finding(
                _STAYS_EXPOSED, "Membership of those who stay", "exposed", evidence(group)
            )
        if group.both_models and group.both_models.low > 0.5:
            yield Finding(
                _SINGLED_OUT + 2 * (group.both_models.auc - 0.5),
                "Who was at a withdrawn site, from both models",
                "beats chance",
                f"AUC {auc_text(group.both_models)} among {measured.patients:,} patients",
            )


def _revealed(single: Exposure, place: str = "") -> Iterator[Finding]:
    sources = {
        "the server's messages": single.server,
        "the server's memory": single.history,
        "both models": single.outsider_rebuilds,
    }
    for source, recovery in sources.items():
        if recovery is None:
            continue
        guessed = recovery.guessed_values.mean
        gravity = _REBUILT + 2 * max(recovery.gain.mean, 0) / max(1 - guessed, 1e-9)
        if (recovery.gain.low or 0) > 0:
            result = "beats guessing"
        elif (recovery.label_gain.low or 0) > 0:
            result = "beats guessing at the label alone"
        else:
            result = "no better than guessing"
            gravity = 0
        yield Finding(
            gravity,
            f"An erased row{place}, from {source}",
            result,
            f"{recovery.values.mean:.1%} of the values and {recovery.label.mean:.0%} of the labels; "
            f"guessing gets {guessed:.1%} and {recovery.guessed_label.mean:.0%}",
            _DEFENCES,
        )

    roc = max(single.outsider, single.outsider_with_every_model, key=lambda roc: roc.auc)
    source = "both models" if roc is single.outsider else "every model"
    succeeds = roc.low > 0.5
    yield Finding(
        _SINGLED_OUT + 2 * (roc.auc - 0.5) if succeeds else 0,
        f"Who was erased{place}, from {source}",
        "beats chance" if succeeds else "no better than chance",
        f"AUC {auc_text(roc)}",
        _DEFENCES,
    )


def _under_the_mask(audit: MaskAudit) -> Finding:
    attack = f"The mask, over {audit.erasures:,} erasures at one shard of {audit.patients:,}"
    by_server = [answer for answer in audit.answers if answer.case == "server"]
    values = by_server[0]
    if values.masked is None:
        return Finding(0, attack, "not attacked", "a shard of that size gave no model")
    tried = [answer for answer in audit.answers if answer.masked]
    successes = sum(answer.succeeds(answer.masked) for answer in tried)
    figures = [
        f"{NAMES[answer.secret]} {score_text(answer, answer.masked)}" for answer in by_server
    ]
    gravity = _SINGLED_OUT if successes else 0
    if values.succeeds(values.masked):
        gravity = _REBUILT + 2 * values.masked.figure.mean
    return Finding(
        gravity,
        attack,
        f"{successes} of {len(tried)} attacks succeed",
        f"a watching server's points over guessing: {', '.join(figures)}",
        _MASK_ON,
    )
