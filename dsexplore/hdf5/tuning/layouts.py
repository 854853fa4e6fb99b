"""Which chunks? After the search for a reader, times that reader on a scratch sample in other layouts."""

import dataclasses
import math
import time
from contextlib import suppress
from typing import Any

import h5py
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import KIB, MIB, format_bytes
from dsexplore.data.formats.base import Node
from dsexplore.hdf5.tuning.plan import H5Plan, row_bytes
from dsexplore.hdf5.tuning.result import LAYOUT_COLUMNS, H5Tuning
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import OutOfTime, Search

SAMPLE_BYTES = 64 * MIB  # far more than a chunk cache holds
LAYOUT_SHARE, LAYOUT_SECONDS = 1 / 3, 0.6  # of the search's time, and the least that a layout is read for
LAYOUT_GAIN = 1.5  # for less, a second copy of the data is not worth having
AS_GOOD = 0.85  # of the fastest layout; among those, the smallest file wins
BLOCK_GAIN = 2  # for less, a weaker shuffle is not worth naming
CURRENT = "as it is"


def _options(array: Node, rows: int, chunk_bytes: int | None, filters: dict[str, Any]) -> dict[str, Any]:
    if chunk_bytes is None or not math.prod(array.shape or ()):
        return {}
    chunks = (max(1, min(rows, chunk_bytes // row_bytes(array))), *(array.shape or ())[1:])
    return {"chunks": chunks, **({} if array.dtype.hasobject else filters)}


def _current(array: Any, rows: int) -> dict[str, Any]:
    """The arguments of `create_dataset` that give the layout which an array has."""
    if not array.chunks:
        return {}
    options = {"chunks": tuple(map(min, array.chunks, (rows, *array.shape[1:])))}
    plist = array.id.get_create_plist()
    for number, _, values, _ in map(plist.get_filter, range(plist.get_nfilters())):
        if array.compression in (None, "unknown") and number > 255:  # a plugin
            options.update(compression=number, compression_opts=tuple(values))
    known = ("compression", "compression_opts", "shuffle", "fletcher32", "scaleoffset")
    return {name: value for name in known if (value := getattr(array, name))} | options


def _has_references(file: h5py.File) -> bool:
    """They are addresses, which would point elsewhere in a copy. netCDF's dimensions are made of them."""

    def is_reference(dtype: Any) -> bool:
        parts = [field[0] for field in (dtype.fields or {}).values()] or [h5py.check_vlen_dtype(dtype)]
        return bool(h5py.check_ref_dtype(dtype.base)) or any(
            hasattr(part, "base") and is_reference(part) for part in parts
        )

    def holds(_: str, item: Any) -> bool | None:
        dtypes = [item.attrs.get_id(name).dtype for name in item.attrs] + [getattr(item, "dtype", None)]
        return any(dtype is not None and is_reference(dtype) for dtype in dtypes) or None

    return bool(holds("/", file) or file.visititems(holds))


class H5Search(Search):
    plan: H5Plan

    def run(self) -> None:
        self.layouts: list[tuple[str, dict[str, Any], Trial, int]] = []
        self.end = self.deadline
        self.deadline -= LAYOUT_SHARE * self.seconds
        super().run()

    def confirm(self) -> None:
        with suppress(OutOfTime):
            super().confirm()
        self.deadline = self.end
        self._compare_leader()
        if self.leader.ok:
            self._try_layouts()
            if self.plan.pattern.shuffle == "full":
                self._try_blocks()

    def _compare_leader(self) -> None:
        """A baseline is compared only now, and only if it leads, as it may be a hundred times as slow as the rest."""
        while self.leader.ok and not self.verify(self.leader):
            if self.leader is self.baseline:
                self.baseline = self.leader = self.trials[0]
                return
            self._fall_back()

    def _timed(self, settings: Settings, **arguments: Any) -> tuple[Trial, Any]:
        if (left := self.deadline - time.monotonic()) < 2 * LAYOUT_SECONDS:
            raise OutOfTime
        least = min(LAYOUT_SECONDS, self.seconds / 30)
        times = {"least_seconds": least, "most_seconds": 2 * least}
        trial, outcome = self.attempt(settings, "search", left, self.plan.drive, **times, **arguments)
        if trial.status in ("interrupted", "timed out"):
            raise KeyboardInterrupt if trial.status == "interrupted" else OutOfTime
        return self.plan.judge(trial, outcome) if trial.ok else trial, outcome.value

    def _try_blocks(self) -> None:
        trial, _ = self._timed(self.plan.blocks())
        if trial.ok:
            self.keep(dataclasses.replace(trial, status="rejected", reason="a weaker shuffle than was asked for"))
            if (gain := trial.rows_per_second / self.leader.rows_per_second) >= BLOCK_GAIN:
                message = (
                    f"A block shuffle, which mixes 16 or more chunks in a batch, would be {gain:.1f}× as fast again."
                )
                fix = 'If the rows are not sorted by anything that matters, tune with shuffle="block".'
                self.findings.append(Finding.of(codes.BLOCK_SHUFFLE_FASTER, message, fix))

    def _candidates(self, rows: int) -> dict[str, dict[str, Any]]:
        plan = self.plan
        if len(plan.pattern.paths) > 1:
            message = "Each batch comes from several files, and relayout copies one."
            self.findings.append(Finding.of(codes.LAYOUTS_NOT_TRIED, message, "Tune each file by itself for that."))
            return {}
        with open(plan.pattern.paths[0], "rb") as stream, h5py.File(stream, "r") as file:
            own = all(isinstance(file.get(each.name, getlink=True), h5py.HardLink) for each in plan.arrays)
            if not own or any(file[each.name].is_virtual for each in plan.arrays) or _has_references(file):
                message = "This file holds references, or links to the arrays, which a copy would break."
                self.findings.append(Finding.of(codes.LAYOUTS_NOT_TRIED, message, "h5repack can change its layout."))
                return {}
            current = {each.name: _current(file[each.name], rows) for each in plan.arrays}
        packing = {name: value for name, value in current[plan.lead.name].items() if name != "chunks"}
        packing.pop("scaleoffset", None)  # which loses digits
        shapes: dict[str, tuple[int | None, dict[str, Any]]] = {
            "contiguous": (None, {}),
            "1 MiB chunks": (MIB, {}),
            "64 KiB chunks, lzf": (64 * KIB, {"compression": "lzf", "shuffle": True}),
        }
        if plan.lead.compression:
            shapes[f"64 KiB chunks, {plan.lead.compression}"] = (64 * KIB, packing)
        others = {
            name: {each.name: _options(each, rows, *shape) for each in plan.arrays} for name, shape in shapes.items()
        }
        return {CURRENT: current} | {name: layouts for name, layouts in others.items() if layouts != current}

    def _try_layouts(self) -> None:
        plan = self.plan
        settings = dict(self.leader.settings)
        rows = min(plan.file_rows, max(SAMPLE_BYTES // plan.row_bytes, 1))
        if "held_batches" in settings:  # as many passes over the sample as over the file
            settings["held_batches"] = math.ceil(settings["held_batches"] * rows / plan.rows)
        for name, layouts in self._candidates(rows).items():
            trial, speed = self._timed({**settings, "layouts": layouts}, sample_rows=rows)
            if trial.ok:
                self.layouts.append((name, layouts, trial, speed.file_bytes * plan.file_rows // rows))
            elif name == CURRENT:
                return

    def result(self) -> H5Tuning:
        self.plan.exports_baseline = not self.plan.pattern.is_measured  # not sooner: see `_compare_leader`
        tuning = super().result()
        plan = self.plan
        layouts = self.layouts
        best = tuning.best
        findings = [*tuning.findings, *plan.pattern.notes]
        table = pd.DataFrame(
            [
                (name, *map(arrays[plan.lead.name].get, ("chunks", "compression")), trial.rows_per_second, size)
                for name, arrays, trial, size in layouts
            ],
            columns=LAYOUT_COLUMNS,
        )
        rates = table["rows_per_second"]
        chosen = None
        good = table[(rates >= AS_GOOD * rates.max()) & (rates >= LAYOUT_GAIN * rates[0])] if layouts else table
        if len(good):
            # A chunked copy takes a little more room than a contiguous one, so a tie goes to the plain one.
            chosen, arrays, trial, size = layouts[int(good["file_bytes"].idxmin())]
            best = dataclasses.replace(best, code=plan.code({**best.settings, "layouts": arrays}))
            message = (
                f"On a sample, the same reader is {trial.rows_per_second / rates[0]:.1f}× as fast in another layout: "
                f"{chosen}. The arrays would take {format_bytes(size)}, against {format_bytes(layouts[0][3])}."
            )
            fix = 'Run relayout("new.h5") from the exported code, and then pass that file to read_batches as path=.'
            if plan.pattern.in_turn or plan.pattern.needs_path:
                fix = (
                    'Run relayout("new.h5", source) from the exported code for each file, and pass the copies as path=.'
                )
            findings.append(Finding(codes.LAYOUT_PAYS, "info", message, fix, plan.pattern.paths[0]))
        if plan.cold and not plan.was_cold:
            message = "The data is larger than the budget, but this system would not drop it from its page cache."
            findings.append(Finding.of(codes.MEASURED_WARM, message, "Expect random reads to be slower than shown."))
        runs = tuple(best if run is tuning.best else run for run in tuning.runs)
        baseline = best if tuning.best is tuning.baseline else tuning.baseline
        return H5Tuning(
            runs, baseline, best, self.budget, findings, plan.pattern, table, chosen, comparisons=tuning.comparisons
        )
