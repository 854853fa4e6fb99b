"""What `dx.pack` returns."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from dsexplore.base.units import counted, format_bytes, listed, printable
from dsexplore.report.exports.rendering import comment
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

SHOWN_CLASSES = 5  # each has a colour; the others share one
SHOWN_SHARDS = 60  # evenly spaced, as more bars would be too thin to read
NAME_CHARACTERS = 14  # so that the legend fits on one line
POOR_MIXING = 0.8  # a shuffled split measures above 0.9


@dataclass(frozen=True)
class PackedShard:
    """`classes` counts only the commonest classes of its split."""

    path: str
    rows: int
    size_bytes: int
    classes: dict[str, int]


@dataclass(frozen=True)
class PackedSplit:
    """`mixing` goes from 0, where a batch that is read in order holds one class, to 1, where it is as varied as all."""

    name: str
    pattern: str  # of its shards, with braces
    rows: int
    skipped_rows: int
    shards: list[PackedShard]
    classes: dict[str, int]
    mixing: float | None

    @property
    def size_bytes(self) -> int:
        return sum(shard.size_bytes for shard in self.shards)

    @property
    def _sizes(self) -> str:
        sizes = [shard.size_bytes for shard in self.shards]
        return " to ".join(dict.fromkeys(map(format_bytes, (min(sizes), max(sizes)))))

    @property
    def _mixing(self) -> str:
        return "" if self.mixing is None else f"{self.mixing:.0%}"

    def __str__(self) -> str:
        mixing = self._mixing and f", mixing {self._mixing}"
        return f"{self.name}: {counted(self.rows, 'row')} in {self.pattern}, {self._sizes} each{mixing}"


@dataclass(frozen=True, repr=False, eq=False)
class Packed(Result):
    """The shards that were written, their counts, and the code that loads them."""

    kind = "packed"
    variable = "packed"
    derived = ("rows", "skipped_rows", "shards", "mixing")
    format: str
    splits: list[PackedSplit]
    manifest: str
    class_names: list[str]  # in the order of their numbers
    skipped_files: list[str]  # damaged, and left out with all their rows
    reused_shards: int  # that an earlier call had written
    notes: list[str]
    needs_options: bool  # whether the shards were written with `storage_options`
    code: str
    findings: list[Finding] = field(default_factory=list)

    @cached_property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits)

    @cached_property
    def skipped_rows(self) -> int:
        return sum(split.skipped_rows for split in self.splits)

    @cached_property
    def shards(self) -> list[str]:
        """The paths of all splits."""
        return [shard.path for split in self.splits for shard in split.shards]

    @cached_property
    def mixing(self) -> float | None:
        """That of the training split, or None where it has no classes."""
        return self._main.mixing

    @property
    def _main(self) -> PackedSplit:
        return next((split for split in self.splits if split.name == "train"), self.splits[0])

    @property
    def verdict(self) -> str:
        size = format_bytes(sum(split.size_bytes for split in self.splits))
        shards = counted(len(self.shards), "WebDataset shard" if self.format == "tar" else "Parquet shard")
        sentences = [f"Packed {counted(self.rows, 'row')} into {shards}, {size} in all."]
        if self.skipped_rows:
            sentences.append(f"Left out {counted(self.skipped_rows, 'bad row')}.")
        if self.skipped_files:
            names = listed(map(os.path.basename, self.skipped_files), 3)
            sentences.append(f"Left out all rows of {counted(len(self.skipped_files), 'damaged file')}: {names}.")
        if self.reused_shards:
            sentences.append(f"An earlier call had written {self.reused_shards:,} of the shards.")
        if self.mixing is not None:
            how = "well" if self.mixing >= POOR_MIXING else "poorly"
            classes = counted(len(self._main.classes), "class")
            where = f" of {self._main.name}" if len(self.splits) > 1 else ""
            sentences.append(f"The {classes}{where} are {how} mixed ({self.mixing:.0%}).")
        return " ".join(sentences)

    def to_code(self) -> str:
        """A module with `load_shards()`."""
        return comment(f"Loads {listed(split.pattern.rpartition('/')[2] for split in self.splits)}.") + self.code

    def __repr__(self) -> str:
        return f"<Packed: {counted(self.rows, 'row')} as {self.format}>"

    def _table(self) -> Table:
        rows = [
            [each.name, f"{each.rows:,}", f"{len(each.shards):,}", each._sizes, each._mixing, each.pattern]
            for each in self.splits
        ]
        return Table("Splits", ["split", "rows", "shards", "each", "mixing", "files"], rows, open=True)

    def _exhibit_text(self) -> list[str]:
        return [str(split) for split in self.splits]

    def plot(self) -> "Plot":
        """The rows of each shard of the training split, by class."""
        from dsexplore.report import canvas

        split = self._main
        step = -(-len(split.shards) // SHOWN_SHARDS)
        numbers = range(0, len(split.shards), step)
        shards = split.shards[::step]
        figure, (axes,) = canvas.canvas(height=2.4)
        colours = (canvas.BLUE, canvas.ORANGE, canvas.GREEN, canvas.PINK, canvas.RED)
        below = Counter[int]()
        for name, colour in zip(shards[0].classes, colours, strict=False):
            counts = [shard.classes[name] for shard in shards]
            label = " " + printable(name)[:NAME_CHARACTERS].replace("$", r"\$")  # a leading _ would hide it
            axes.bar(numbers, counts, 0.8 * step, [below[at] for at in numbers], color=colour, label=label)
            below.update(dict(zip(numbers, counts, strict=True)))
        rest = [shard.rows - below[at] for at, shard in zip(numbers, shards, strict=True)]
        if any(rest):
            colour = canvas.GREY if split.classes else canvas.BLUE
            axes.bar(numbers, rest, 0.8 * step, [below[at] for at in numbers], color=colour, label="others")
        if split.classes:
            canvas.legend(axes)
        canvas.whole_ticks(axes.xaxis)
        canvas.whole_ticks(axes.yaxis)
        axes.set(xlabel=f"shard of {split.name}", ylabel="rows", xlim=(-0.6 * step, numbers[-1] + 0.6 * step))
        return figure

    def _shown_plot(self) -> "Plot | None":
        return self.plot() if self._main.classes and len(self._main.shards) > 1 else None

    def _next_steps(self, name: str) -> list[Step]:
        options = ", storage_options=storage_options" if self.needs_options else ""
        check = f"dx.check({name}.shards, manifest={name}.manifest{options})"
        return [
            *(Step(note, "") for note in self.notes),
            Step("To verify every byte against the manifest:", check),
            Step("To get load_shards(), which loads them:", EXPORT),
        ]
