import json

import pytest

from simulations.run import main


@pytest.fixture
def run(capsys):
    """The JSON of `simulations.run` with those flags, which must succeed."""

    def results(*flags):
        status = main([*map(str, flags), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return results
