"""The few figures of an audit that fit in a row of a comparison."""

from dataclasses import replace

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.settings import Settings
from simulations.attacks.forgetting import Forgetting, audit_forgetting
from simulations.attacks.revelation import Exposure, Revelation

HEADLINE_TITLES = {
    "forgetting": "Audit",
    "membership_original": "Attack AUC, original",
    "membership_erased": "Attack AUC, erased",
    "membership_retrained": "Attack AUC, retrained",
    "outsider_auc": "Outsider AUC",
    "reconstruction": "Values rebuilt",
    "population_guess": "Values guessed",
}


def audit_headline(
    cohort: Cohort, settings: Settings, *, batch: int = 1, shadows: int = 128, erasures: int = 100
) -> dict[str, float | str | None]:
    """A shorter audit, without the defences. What a round revealed is None if `batch` is too large for it."""
    revelation = Revelation(cohort, replace(settings, simulated=True), erasures)
    exposure = revelation.measure(batch) if batch <= revelation.largest_batch else None
    return headline(audit_forgetting(cohort, revelation.settings, shadows=shadows), exposure)


def headline(forgetting: Forgetting, exposure: Exposure | None) -> dict[str, float | str | None]:
    """The figures of `HEADLINE_TITLES`. The AUCs are those of the group that decided the verdict."""
    group = forgetting.decisive
    revealed = (
        (None, None, None)
        if exposure is None
        else (exposure.outsider.auc, exposure.server.values.mean, exposure.server.guessed_values.mean)
    )
    figures: list[float | str | None] = [
        group.verdict,
        group.original.auc,
        group.erased.auc,
        group.retrained.auc,
        *revealed,
    ]
    return dict(zip(HEADLINE_TITLES, figures, strict=True))
