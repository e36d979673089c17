"""The table of the attacks on the mask, and what they leave unchecked."""

from simulations.attacks.one_shard import GAINS, LONE_SHARD, OWN_REQUESTS, Answer, MaskAudit, Score
from simulations.report.audit.sentences import NOT_ATTACKED
from simulations.report.formats import counted, plus_minus
from simulations.report.tables import TextTable

_CASES = {
    "server": "server",
    "outsider": "outsider",
    "outliers": "server, on outliers",
    "rare_category": "server, on a rare category",
    "lone_patient": "server, on a lone patient",
    "adds_and_erases": "server that adds and erases",
}
_SECRETS = {
    "values": "values",
    "outcome": "outcome",
    "who": "who (AUC)",
    "who_from_every_model": "who, all models (AUC)",
    "category": "who has it (AUC)",
}


def mask_blocks(audit: MaskAudit) -> list[str | TextTable]:
    watching = [one for one in audit.answers if one.case != "adds_and_erases"]
    acting = [one for one in audit.answers if one.case == "adds_and_erases"]
    setup = (
        f"One shard of {audit.patients:,} patients at mask level {audit.level:.2g}; {audit.erasures:,} "
        f"single erasures; {counted(audit.seeds, 'seed')}. The attackers know {audit.known_patients:,} "
        "other patients. Each figure is the best attack's. Values and outcome are in points over guessing. "
        "Who was erased is told from a candidate's whole row. A lone patient is the only one of their class "
        f"among {LONE_SHARD}."
    )
    own_requests = f"{OWN_REQUESTS} requests for rows that it knows on each side of a victim's"
    return [
        _table(audit, watching, "The mask against a party that only watches"),
        _table(audit, acting, f"The mask against a party that files {own_requests}"),
        setup,
    ]


def mask_unchecked(audit: MaskAudit) -> list[str]:
    """An attack that fails even without a mask says nothing about the mask."""
    lines = []
    for one in audit.answers:
        asked = f"{_CASES[one.case]}: {_SECRETS[one.secret]}"
        if one.masked is None:
            lines.append(f"Not attacked under the mask, for lack of such patients or updates: {asked}.")
        elif not succeeds(one, one.masked) and not succeeds(one, one.unmasked):
            lines.append(f"Unchecked under the mask, since the attack also fails with mask=0: {asked}.")
    return lines


def succeeds(answer: Answer, score: Score | None) -> bool:
    """Whether that score of the answer is clearly above guessing or chance."""
    chance = 0.0 if answer.secret in GAINS else 0.5
    return score is not None and score.figure.low is not None and score.figure.low > chance


def figure_text(answer: Answer, score: Score | None) -> str:
    if score is None:
        return NOT_ATTACKED
    if answer.secret in GAINS:
        return plus_minus(score.figure, signed=True, digits=1)
    return plus_minus(score.figure, scale=1)


def _table(audit: MaskAudit, answers: list[Answer], caption: str) -> TextTable:
    titles = ("Party", "Secret", f"mask={audit.mask:g}", "mask=0")
    rows = [
        (_CASES[one.case], _SECRETS[one.secret], figure_text(one, one.masked), figure_text(one, one.unmasked))
        for one in answers
    ]
    width = len(titles) if audit.mask else len(titles) - 1
    return TextTable(titles[:width], [row[:width] for row in rows], caption, text_columns=2)
