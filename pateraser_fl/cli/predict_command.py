"""`pateraser predict`."""

from argparse import Namespace

from pateraser_fl.cli.folder_commands import open_folder
from pateraser_fl.cli.outcomes import Output
from pateraser_fl.cli.search_commands import check_out, finish, new_rows, reported_outcomes, span
from pateraser_fl.cli.subcommand import table

_SHOWN_RISKS = 20
"""With `--out`, the terminal shows only so many lines."""


def predict(args: Namespace) -> int:
    """The risks of new rows."""
    check_out(args)
    with open_folder(args) as federation:
        schema = federation.settings.schema
        rows = new_rows(args, federation)
        prediction = federation.predict(rows.features)
    low, high = prediction.interval
    shares = {"risk": prediction.probabilities, "low": low, "high": high}
    voted = prediction.votes.sum(axis=1) > 0
    records = [
        {
            "id": id_,
            "outcome": name,
            **{key: float(own[row, at]) if voted[row] else None for key, own in shares.items()},
            "events": int(prediction.votes[row, at]),
            "voters": int(prediction.votes[row].sum()),
        }
        for row, id_ in enumerate(rows.ids.tolist())
        for at, name in reported_outcomes(schema)
    ]
    cells = [
        (
            one["id"],
            one["outcome"],
            f"{one['risk']:.1%}" if one["voters"] else "no risk",
            span(one) if one["voters"] else "",
            f"{one['events']:,} of {one['voters']:,}",
        )
        for one in records[: _SHOWN_RISKS if args.out else None]
    ]
    titles = ("id", schema.label, "risk", "95% interval", "similar patients with it")
    output = Output(args)
    output.add(table(titles, cells, right=titles[2:]), "", label=schema.label, predictions=records)
    if len(cells) < len(records):
        output.add(f"The other {len(records) - len(cells):,} lines are in the file.")
    output.add(
        "An interval covers chance in the vote, not how a patient differs from those who voted."
    )
    return finish(output, prediction, records)
