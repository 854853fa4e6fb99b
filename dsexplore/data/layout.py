"""How a source's files fall into splits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dsexplore.base.errors import DamagedFileError, OptionError, SourceError
from dsexplore.base.spelling import option
from dsexplore.base.units import listed
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.partitions import Partition
from dsexplore.data.shard import Shard
from dsexplore.data.splits import SPLIT_OF_WORD
from dsexplore.report.findings import Finding
from dsexplore.storage.files import File
from dsexplore.storage.walking import UnlistedError


@dataclass(frozen=True)
class Split:
    """The parts of one split, and what its metadata says of them. A part that is no file makes its own shard."""

    parts: Sequence[File | Callable[[ReadOptions], Shard]]
    features: Mapping[str, object] = field(default_factory=dict)
    part_rows: Sequence[int] = ()
    stated_rows: int | None = None  # which `save_to_disk` may have inherited from a larger dataset
    partitions: Mapping[str, Partition] = field(default_factory=dict)  # by a file's path


@dataclass(frozen=True)
class Layout:
    """A source without splits has one, named None. Without a `kind`, the format of the files is the kind."""

    name: str
    by_split: Mapping[str | None, Split]
    kind: str | None = None
    style: Literal["saved", "cache", "snapshot", "folder", "matched", "named", "live"] = "live"
    root: str = ""  # the folder that holds the files
    problems: Sequence[DamagedFileError] = ()  # of the listing and the metadata, which the files were found without
    notes: Sequence[Finding] = ()  # on files that are no rows, and on what another library reads differently
    left_out: Sequence[File] = ()  # the shards that are in no split
    config: str | None = None  # as the README names it
    other_configs: Sequence[str] = ()
    data_dir: str = ""  # the folder that `config=` has picked, where no README names configs
    members: Callable[[], list[File]] = list  # all files of a folder, or those of a glob of media

    @property
    def splits(self) -> list[str]:
        return [name for name in self.by_split if name is not None]

    def choose(self, split: str | None) -> str | None:
        """The split that was asked for, or else "train", or else the first."""
        if not self.by_split:
            raise SourceError(f"{self.name} has no splits and so no rows. Save or load it again.")
        if split is None:
            return "train" if "train" in self.by_split else next(iter(self.by_split))
        wanted = str(split)  # which may be a `datasets.Split`
        if wanted in self.by_split:
            return wanted
        usual_name = SPLIT_OF_WORD.get(wanted.lower())  # a folder named val is the split validation
        if usual_name in self.splits:
            return usual_name
        if wanted == "train" and not self.splits and self.style in ("folder", "matched"):
            return None  # which `datasets` calls so
        if self.splits:
            fix = f"Pass {option('split')} one of: {listed(self.splits, 30)}."
        else:
            fix = f"It has none: leave {option('split')} out."
        raise OptionError(f"{self.name} has no split {wanted!r}. {fix}")

    def require_listed(self) -> None:
        """Refuse a source whose files are known only in part."""
        for problem in self.problems:
            if isinstance(problem, UnlistedError):
                raise problem

    def features(self, split: str | None) -> Mapping[str, object]:
        return self.by_split[split].features

    def files(self, split: str | None) -> list[File]:
        return [part for part in self.by_split[split].parts if isinstance(part, File)]

    def shards(self, split: str | None, options: ReadOptions) -> list[Shard]:
        parts = self.by_split[split].parts
        if not parts:
            raise SourceError(f"{self.name} has no data file{f' in split {split}' if split else ''}. Save it again.")
        partitions = self.by_split[split].partitions
        return [
            Shard.of_file(part, options, partitions.get(part.path), self.style)
            if isinstance(part, File)
            else part(options)
            for part in parts
        ]
