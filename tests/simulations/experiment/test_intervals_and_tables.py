import csv
import io
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from scipy import stats

from pateraser_fl.cli.csv_text import tidy_csv
from simulations.experiment.intervals import Estimate, estimate, paired_difference
from simulations.report.document import Report, Section, Table
from simulations.report.formats import byte_size, duration, plus_minus
from simulations.report.render import latex_tables, markdown_tables, print_report

AWKWARD = [
    "a|b",
    "<script>x</script>",
    "[link](x) ![picture](y)",
    "*bold* _slanted_ `code` ~~struck~~",
    "snake_case &amp; \\",
    "_leading",
]


def report_of(*table):
    return Report("Title", [Section("Part", [Table(*table)])])


def test_the_interval_is_students():
    values = [0.81, 0.83, 0.80, 0.86]
    found = estimate([*values, None])
    assert (found.mean, found.n) == (pytest.approx(0.825), 4)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_one_value_has_no_interval_and_none_has_no_estimate():
    assert estimate([0.5]) == Estimate(0.5, None, None, 1)
    assert estimate([None]) is None


def test_pairing_removes_what_the_two_share():
    split = np.array([0.70, 0.80, 0.75, 0.90])
    values = split + np.array([0.010, 0.012, 0.009, 0.011])
    found = paired_difference([*values, 0.5], [*split, None])
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(values, split).confidence_interval()
    )
    assert found.low > 0
    assert estimate(values).low < estimate(split).mean


def test_figures_as_text():
    assert plus_minus(Estimate(0.8241, 0.8211, 0.8271, 3)) == "82.41 ± 0.30"
    assert plus_minus(Estimate(-1e-7, None, None, 1), signed=True) == "+0.00"
    assert [duration(time) for time in (0.002, 2, 150, 9000)] == [
        "2.0 ms",
        "2.00 s",
        "2.5 min",
        "2.5 h",
    ]
    assert [byte_size(count) for count in (999, 1500, 2.5e6, None)] == [
        "999 B",
        "1.5 kB",
        "2.5 MB",
        "n/a",
    ]


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    "name", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "x;=1", "x\n=1"]
)
def test_no_csv_cell_is_a_formula(name, separator):
    text = tidy_csv([{name: 1, "method": name}])
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_csv_keeps_numbers_and_fills_in_missing_keys():
    text = tidy_csv([{"a": -0.1 - 0.2, "b": None}, {"c": 'x, "y"', "a": "-3"}])
    assert list(csv.reader(io.StringIO(text))) == [
        ["a", "b", "c"],
        ["-0.30000000000000004", "", ""],
        ["-3", "", 'x, "y"'],
    ]


def test_a_markdown_reader_finds_only_the_text_of_each_cell():
    text = markdown_tables(report_of(["name", "n"], [[name, "1"] for name in AWKWARD]))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert ["".join(part.content for part in cell) for cell in cells[2::2]] == AWKWARD


def test_latex_runs_no_command_of_a_cell():
    text = latex_tables(report_of([r"\input{x} 5% $a_b$ #1 & --"], []))
    assert r"\textbackslash{}input\{x\} 5\% \$a\_b\$ \#1 \& -{}-" in text
    lines = latex_tables(
        report_of(["name", "gain"], [["[a]\n\nb", "-1.5 ± 0.2"]], "50%")
    ).splitlines()
    assert r"{[}a{]}  b & $-$1.5 $\pm$ 0.2 \\" in lines
    assert {r"\caption{50\%}", r"\begin{tabular}{lr}"} <= set(lines)
    assert "Łódź (U+5317)" in latex_tables(report_of(["Łódź 北"], []))


def test_a_wide_table_is_printed_in_parts_with_every_cell_whole():
    cells = [f"{number}0.00 ± 1.00" for number in range(1, 7)]
    console = Console(file=io.StringIO(), width=60)
    print_report(report_of(["Method", *"abcdef"], [["module:Method", *cells]]), console)
    text = console.file.getvalue()
    assert text.count("module:Method") == 2
    assert re.findall(r"\d+\.00 ± 1\.00", text) == cells
