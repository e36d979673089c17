"""A report's tables as Markdown and LaTeX. Whatever a cell holds, it stays text."""

import re

from pateraser_fl.cli.shell import printable
from simulations.report.document import Report, Table

# An underscore inside a word is not emphasis; `:` and `.` are escaped where they would start a bare link.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # after `\\`, they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "→": r"$\to$"}
    | {"ε": r"$\varepsilon$", "δ": r"$\delta$", "Δ": r"$\Delta$", "λ": r"$\lambda$"}
    | {"⁺": "$^+$", "⁻": "$^-$", "ᵀ": r"$^\top$"}
)
_UNKNOWN_TO_LATEX = re.compile(r"[^\x00-\xff–—‘’“”…ĆćČčĚěĞğİıŁłŃńŐőŘřŚśŞşŠšŰűŹźŻżŽž]|[«»ÐðÞþ]")
"""What would stop pdflatex with its default fonts. It is written as its code point."""
_LATEX_TABLE = r"""\begin{table}
\centering\footnotesize\setlength{\tabcolsep}{2.5pt}
%(caption)s\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%(columns)s}
\toprule
%(titles)s\midrule
%(rows)s\bottomrule
\end{tabular}}
\end{table}
"""


def markdown_tables(report: Report) -> str:
    """All the report's tables, each under its caption, after the subtitle that says what they are about."""
    tables = [_markdown(block) for block in report.blocks() if isinstance(block, Table)]
    return "\n".join([f"{_markdown_text(report.subtitle)}\n", *tables]).lstrip()


def latex_tables(report: Report) -> str:
    """Each table as a float, shrunk if it is too wide. Each caption ends with the report's subtitle."""
    tables = [
        _latex(block, report.subtitle) for block in report.blocks() if isinstance(block, Table)
    ]
    return "\n".join(["% Needs \\usepackage{booktabs,graphicx}.", *tables])


def _markdown(table: Table) -> str:
    titles, *rows = (list(map(_markdown_text, row)) for row in (table.titles, *table.rows))
    rule = ["---" if at < table.text_columns else "---:" for at in range(len(titles))]
    caption = f"{_markdown_text(table.caption)}\n\n" if table.caption else ""
    note = f"\n{_markdown_text(table.note)}\n" if table.note else ""
    return caption + "".join(f"| {' | '.join(row)} |\n" for row in (titles, rule, *rows)) + note


def _latex(table: Table, subtitle: str) -> str:
    caption = ". ".join(filter(None, [table.caption.rstrip("."), table.note.rstrip("."), subtitle]))
    titles, *rows = (
        " & ".join(map(_latex_text, row)) + " \\\\\n" for row in (table.titles, *table.rows)
    )
    for number in table.breaks:
        rows[number] = "\\midrule\n" + rows[number]
    return _LATEX_TABLE % {
        "caption": f"\\caption{{{_latex_text(caption)}}}\n\\smallskip\n" if caption else "",
        "columns": ("l" * table.text_columns).ljust(len(table.titles), "r"),
        "titles": titles,
        "rows": "".join(rows),
    }


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def _latex_text(text: str) -> str:
    without_ligatures = re.sub(r"-(?=-)", "-{}", _one_line(text).translate(_LATEX))
    known = _UNKNOWN_TO_LATEX.sub(lambda found: f"(U+{ord(found[0]):04X})", without_ligatures)
    return re.sub(r"^-(?=[0-9])", "$-$", known)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
