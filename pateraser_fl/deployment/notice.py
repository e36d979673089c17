"""How a hospital names a request to the coordinator."""

import re
from typing import NamedTuple

from pateraser_fl.errors import InputError
from pateraser_fl.learning.shard import ShardId


class Notice(NamedTuple):
    """All that a hospital tells of a request: its shards and a random ticket. As text, `north/0,3:TICKET`."""

    shards: tuple[ShardId, ...]
    ticket: str

    @classmethod
    def parse(cls, text: str) -> "Notice":
        found = re.fullmatch(r"(.+)/([0-9]{1,9}(?:,[0-9]{1,9})*):([0-9a-f]{16})", text.strip())
        if not found:
            # Not quoted: it may be a patient's id, which must not reach the coordinator's logs.
            raise InputError(
                "A request is SITE/SHARD:TICKET, with a ticket of 16 hexadecimal digits; copy it as "
                "`pateraser hospital status` prints it."
            )
        numbers = sorted(set(map(int, found[2].split(","))))
        return cls(tuple(ShardId(found[1], number) for number in numbers), found[3])

    @property
    def shards_text(self) -> str:
        """The shards, as `north/0,3`."""
        return f"{self.shards[0].site}/{','.join(str(shard.number) for shard in self.shards)}"

    def __str__(self) -> str:
        return f"{self.shards_text}:{self.ticket}"
