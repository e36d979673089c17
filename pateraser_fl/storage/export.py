"""Copies of what a federation may publish: the model, the settings and the ledger."""

import time
from pathlib import Path

import tomli_w

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.model_file import save_model
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.files import explained, staged
from pateraser_fl.storage.records import REMOVING, CoordinatorState, new_ticket

_MODEL = "model.npz"


def export(stores: DiskStores, state: CoordinatorState, out: Path) -> list[Path]:
    """Write the model to `out` if that ends in .npz, or else all three into it. Returns the files' paths.

    It writes all the files or none, and notes the export in the stores unless they are read-only.
    """
    stores.require_outside(out)
    if any(ticket.kind in REMOVING or ticket.recovered for ticket in state.tickets.values()):
        raise InputError("The model still holds rows whose removal is pending; run `resume` first.")
    model_only = out.suffix == ".npz"
    if model_only and state.model is None:
        raise TrainingError(state.why_no_model)
    folder = out.parent if model_only else out
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a folder, or a file that ends in .npz.")
    settings = stores.stored_settings
    with explained(out), staged(folder) as scratch:
        if state.model is not None:
            save_model(
                scratch / (out.name if model_only else _MODEL),
                state.model,
                settings.readable().schema,
            )
        if not model_only:
            (scratch / "settings.toml").write_text(tomli_w.dumps(settings.table), encoding="utf-8")
            ledger = "".join(f"{line}\n" for line in stores.coordinator.ledger)
            (scratch / "ledger.jsonl").write_bytes(ledger.encode())
        written = sorted(folder / path.name for path in scratch.iterdir())
        if state.model is not None and not stores.database.read_only:
            with stores.database.transaction():
                stores.records[f"export/{new_ticket()}"] = {
                    "time": time.time(),
                    "path": str(out.absolute()),
                    "model_sha256": state.model_sha256,
                    "receipts": len(state.receipts),
                    "pending": list(state.tickets),
                }
    if state.model is None:
        # An earlier export's would pass for the current model.
        (folder / _MODEL).unlink(missing_ok=True)
    return written
