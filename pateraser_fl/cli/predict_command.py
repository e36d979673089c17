"""`pateraser predict`."""

from argparse import Namespace
from typing import Any

import numpy as np

from pateraser_fl.cli.folder_commands import open_folder
from pateraser_fl.cli.outcomes import Output
from pateraser_fl.cli.search_commands import check_out, finish, new_rows, span
from pateraser_fl.cli.shell import table
from pateraser_fl.outcomes import observed_shares

_SHOWN_RISKS = 20
"""With `--out`, the terminal shows only so many lines."""


def predict(args: Namespace) -> int:
    """The risks of new rows."""
    check_out(args)
    with open_folder(args) as federation:
        schema = federation.settings.schema
        rows = new_rows(args, federation)
        prediction = federation.predict(rows.features, horizon=args.horizon)
    keys = ("risk", "low", "high", "observed", "observed_low", "observed_high")
    shares = [prediction.probabilities, *prediction.interval, *observed_shares(prediction.counts)]
    figures = np.stack(shares, axis=2).tolist()
    votes = prediction.votes.tolist()
    records = [
        {
            "id": id_,
            "outcome": schema.classes[at],
            **(dict.fromkeys(keys) if reason else dict(zip(keys, figures[row][at], strict=True))),
            "events": votes[row][at],
            "voters": sum(votes[row]),
            "reason": reason or None,
        }
        for row, (id_, reason) in enumerate(zip(rows.ids, prediction.reasons, strict=True))
        for at in schema.events
    ]
    horizon = prediction.horizon
    cells = [_cells(one, horizon) for one in records[: _SHOWN_RISKS if args.out else None]]
    risk = f"risk by {schema.time} = {horizon:g}" if horizon else "risk"
    titles = ("id", schema.label, risk, "95% interval", "similar patients with it")
    output = Output(args)
    output.add(label=schema.label, horizon=horizon, predictions=records)
    output.add(table(titles, cells, right=titles[2:]), "")
    if len(cells) < len(records):
        output.add(f"The other {len(records) - len(cells):,} lines are in the file.")
    withheld = np.count_nonzero(prediction.reasons)
    if withheld:
        output.add(f"Rows that get no risk: {withheld:,}.")
    output.add(
        "A risk follows the trend over all patients, corrected by the similar ones. Its interval covers "
        "chance, not what the columns leave out."
    )
    return finish(output, prediction, records)


def _cells(record: dict[str, Any], horizon: float | None) -> tuple[str, ...]:
    if record["reason"]:
        return record["id"], record["outcome"], "no risk", "", record["reason"]
    similar = "{events:,} of {voters:,}"
    if horizon:
        similar += "; Kaplan-Meier {observed:.0%} ({observed_low:.0%} to {observed_high:.0%})"
    risk = f"{record['risk']:.1%}"
    return record["id"], record["outcome"], risk, span(record), similar.format(**record)
