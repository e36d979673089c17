"""Our quick decoding of a message gives what Flower's own does."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto

from pateraser_fl.federation.runtimes.flower_internals import MESSAGE_ID, act_as_server
from pateraser_fl.federation.runtimes.in_process import from_bytes, to_bytes


def messages():
    act_as_server()
    records = {
        "arrays": ArrayRecord([np.arange(6.0).reshape(2, 3), np.ones(2, np.int8)]),
        "config": ConfigRecord(
            {"text": "é", "flag": True, "bytes": b"\0", "large": 2**63, "list": [1.5]}
        ),
        "metrics": MetricRecord({"count": -3, "losses": [0.5, 0.25]}),
        "nothing": ArrayRecord(),
    }
    sent = Message(RecordDict(records), 7, "train.step", group_id="2")
    vars(sent.metadata)[MESSAGE_ID] = "name"
    assert sent.metadata.message_id == "name"
    return {
        "full": sent,
        "empty": Message(RecordDict(), reply_to=sent),
        "error": Message(Error(2, "why"), reply_to=sent),
    }


@pytest.mark.parametrize("kind", ["full", "empty", "error"])
def test_a_message_is_decoded_as_flower_decodes_it(kind):
    sent = messages()[kind]
    ours, theirs = from_bytes(to_bytes(sent)), message_from_proto(message_to_proto(sent))
    assert to_bytes(ours) == to_bytes(sent) and ours.metadata == theirs.metadata
    if kind != "error":
        assert ours.content == theirs.content
        assert list(map(type, ours.content.values())) == list(map(type, theirs.content.values()))
