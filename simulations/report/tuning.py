"""The section of a comparison's report that says what `--tune` chose."""

from collections.abc import Sequence

from simulations.report.document import Block, Table
from simulations.report.formats import percent
from simulations.studies.tuning import Choice

_HOW = (
    "Each seed chose, on its own validation patients, the settings with the lowest mean gap to retraining; "
    "those that harmed the model came last. Cost was no part of that. All other tables are of the chosen "
    "settings, on the test patients. A method that is not listed ran as it was given."
)


def tuning_blocks(choices: Sequence[Choice]) -> list[Block]:
    """A line for each run that was tuned."""
    rows = [
        (
            choice.method,
            str(choice.seed),
            ", ".join(
                f"{key}={value}" for key, value in {**choice.sweep, **choice.settings}.items()
            ),
            str(choice.tried),
            percent(choice.untuned),
            percent(choice.objective),
        )
        for choice in choices
    ]
    titles = ("Method", "Seed", "Settings", "Tried", "Gap with defaults", "Gap as chosen")
    caption = "Chosen settings, and the mean gap on validation patients (points)"
    return [_HOW, Table(titles, rows, caption, text_columns=3)] if rows else []
