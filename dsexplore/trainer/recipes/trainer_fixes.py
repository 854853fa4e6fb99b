from functools import partial as _partial
from typing import Any as _Any

import torch as _torch

_FIXES: dict[str, _Any] = {}


def apply_fixes(trainer: _Any, _fixes: dict[str, _Any] = _FIXES) -> None:
    """Make the safe edits, in place. Weights and datasets stay as they are."""
    if _fixes.get("keep_columns"):
        trainer.args.remove_unused_columns = False
    if _fixes.get("label_names"):
        trainer.label_names = list(_fixes["label_names"])
        trainer.args.label_names = trainer.label_names
    if "warmup_steps" in _fixes:
        trainer.args.warmup_steps = _fixes["warmup_steps"]
        if getattr(trainer.args, "warmup_ratio", None):
            trainer.args.warmup_ratio = 0.0
    if any(map(_fixes.get, ["hidden_columns", "pad_rows", "add_labels", "mask_padding", "unmask_ends"])):
        collate: _Any = _partial(_fix_batch, _fixes, trainer.data_collator)
        collate.tokenizer = getattr(trainer.data_collator, "tokenizer", None)  # a checkpoint saves it
        trainer.data_collator = collate


def _fix_batch(fixes: dict[str, _Any], collator: _Any, rows: list[_Any]) -> _Any:
    pad_id = fixes.get("pad_id")
    end_ids = fixes.get("end_ids", [])
    if hidden := fixes.get("hidden_columns"):  # which the collator must still not see
        rows = [{name: value for name, value in row.items() if name not in hidden} for row in rows]
    batch = _fix_joined([collator([row]) for row in rows], pad_id) if fixes.get("pad_rows") else collator(rows)
    if fixes.get("add_labels") and batch.get("labels") is None:
        batch["labels"] = _fix_next_tokens(batch)
    if fixes.get("mask_padding") and batch.get("labels") is not None:
        padding = _fix_padding(batch, pad_id, end_ids, fixes.get("is_seq2seq", False))
        batch["labels"] = batch["labels"].masked_fill(padding, -100)
    if fixes.get("unmask_ends") and batch.get("labels") is not None:
        batch["labels"] = _torch.where(_fix_masked_ends(batch, end_ids), batch["input_ids"], batch["labels"])
    return batch


def _fix_joined(singles: list[_Any], pad_id: int | None) -> dict[str, _Any]:
    """Batches of one row as one batch, padded on the right."""
    singles = [{"attention_mask": _torch.ones_like(single["input_ids"]), **single} for single in singles]
    fills = {"input_ids": pad_id or 0, "decoder_input_ids": pad_id or 0, "labels": -100}
    batch = {}
    for name in [name for name, value in singles[0].items() if value is not None]:
        rows = [single[name][0] for single in singles]
        pad = _partial(_torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_value=fills.get(name, 0))
        batch[name] = pad(rows) if rows[0].ndim else _torch.stack(rows)
    return batch


def _fix_next_tokens(batch: _Any) -> _Any:
    """A causal model shifts the labels itself. The mask tells padding from an end token with the same id."""
    ids = batch["input_ids"].long()
    mask = batch.get("attention_mask")
    return ids.masked_fill(mask == 0, -100) if mask is not None and mask.shape == ids.shape else ids.clone()


def _fix_padding(batch: _Any, pad_id: int | None, end_ids: list[int], in_labels: bool) -> _Any:
    """Which tokens lie before the first real one or after the last."""
    ids = batch["labels" if in_labels else "input_ids"]
    mask = None if in_labels else batch.get("attention_mask")
    if mask is not None and mask.shape == ids.shape:
        real = mask != 0
    else:
        real = (ids != -100) & (ids != (-100 if pad_id is None else pad_id))
        if pad_id in end_ids:  # the first of a run is the end of the text
            real[:, 1:] |= real[:, :-1] & (ids[:, 1:] == pad_id)
    return (real.cumsum(1) == 0) | (real.flip(1).cumsum(1).flip(1) == 0)


def _fix_masked_ends(batch: _Any, end_ids: list[int]) -> _Any:
    """The real end tokens that are masked, though the token before them counts."""
    ids = batch["input_ids"]
    masked = batch["labels"] == -100
    ends = _torch.isin(ids, ids.new_tensor(end_ids)) & masked & ~masked.roll(1, 1)
    ends[:, 0] = False
    if batch.get("position_ids") is not None and batch["position_ids"].shape == ids.shape:
        ends &= batch["position_ids"] != 0  # the start of a packed text
    return ends & ~_fix_padding(batch, end_ids[0], [], False)
