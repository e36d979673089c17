import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parent.parent / ".ci" / "flags.py"))


def test_the_flag_reference_is_what_the_parsers_give():
    page = SCRIPT["current_page"]()
    assert "`--erase-random N`" in page and "`--dry-run`" in page
    assert SCRIPT["PAGE"].read_text("utf-8") == page, "run python .ci/flags.py"
