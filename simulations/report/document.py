"""A report as plain data. It is built once, and `simulations.report.render` shows it in every medium.

All text in it is literal: each renderer escapes it.

Example:
    >>> scores = Table(("Method", "AUROC"), [("exact", "79.0")], caption="Held-out patients")
    >>> report = Report("One run", [Section("Scores", [scores, "In percent."])])
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Cells that are already formatted. The first `text_columns` are aligned left, the others right.

    The `note` explains the columns, and goes wherever the table goes. The page and LaTeX draw a rule above
    the rows whose numbers are in `breaks`.
    """

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: int = 1
    note: str = ""
    breaks: Sequence[int] = ()


@dataclass(frozen=True)
class Plot:
    """A figure, which is drawn only for the media that show it.

    Attributes:
        draw: makes it with `plots.new_figure`.
        name: if given, it is also saved as NAME.png and NAME.pdf.
    """

    draw: Callable[[], "Figure"]
    caption: str
    name: str = ""


@dataclass(frozen=True)
class Code:
    """Text in a fixed-width font."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Folded:
    """Detail that the page opens with a click, and that the terminal and a notebook leave out."""

    summary: str
    blocks: Sequence["Block"]


Block: TypeAlias = str | Table | Plot | Code | Bullets | Folded
"""A string is a paragraph. An empty one is left out."""


@dataclass(frozen=True)
class Section:
    """A titled part of a report. The terminal and a notebook leave out one that is `detail`."""

    title: str
    blocks: Sequence[Block]
    detail: bool = False


Tone: TypeAlias = Literal["good", "warn", "bad", "plain"]


@dataclass(frozen=True)
class Verdict:
    """The answer of a report: one sentence, and further ones that support or qualify it."""

    headline: str
    details: Sequence[str] = ()
    tone: Tone = "plain"


@dataclass(frozen=True)
class Report:
    """All that a command has to say.

    Attributes:
        verdict: it heads the page, and closes the terminal's output.
        warnings: about the data. The page has them first, since every figure depends on them. A command
            prints them on standard error itself.
        answers: by question, for a reader who reads nothing else. With the verdict they head every medium,
            and the page folds all the rest.
    """

    title: str
    sections: Sequence[Section]
    verdict: Verdict | None = None
    subtitle: str = ""
    warnings: Sequence[str] = ()
    answers: Mapping[str, Verdict] = field(default_factory=dict)

    def blocks(self) -> Iterator[Block]:
        """Every block in order, the folded ones included."""
        for section in self.sections:
            yield from unfolded(section.blocks)


def unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    """Those blocks, with the contents of each `Folded` in its place."""
    for block in blocks:
        if isinstance(block, Folded):
            yield from unfolded(block.blocks)
        elif block:
            yield block
