"""Puts the user's own variables into the edits of a report, which are written for `trainer`, `model` and so on."""

import dataclasses
import re
from collections.abc import Mapping

from transformers import Trainer

from dsexplore.base.usercode import name_of
from dsexplore.report.findings import Finding
from dsexplore.trainer.sets import attribute_of

# Text in quotation marks is matched too, so that a column named "model" is passed over. So is a keyword's name.
VARIABLE = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])\w+\b(?!=)""")


def in_own_names(finding: Finding, trainer: Trainer, where: str) -> Finding:
    """A finding of the set `where`. An edit of its dataset is made in the Trainer, so that the next check sees it."""
    words, newline, code = finding.fix.partition("\n")
    names = _names(trainer, where)
    code = VARIABLE.sub(lambda match: names.get(match[0], match[0]), code)
    return dataclasses.replace(finding, fix=words + newline + code)


def _names(trainer: Trainer, where: str) -> Mapping[str, str]:
    name = name_of(trainer, "")
    if not name:
        return {}
    names = {"trainer": name, "model": name_of(trainer.model, f"{name}.model")}
    if attribute := attribute_of(trainer, where):
        names["dataset"] = f"{name}.{attribute}"
    if (tokenizer := getattr(trainer.data_collator, "tokenizer", None)) is not None:
        names["tokenizer"] = name_of(tokenizer, f"{name}.data_collator.tokenizer")
    elif hasattr(tokenizer := getattr(trainer, "processing_class", None), "pad_token"):
        names["tokenizer"] = name_of(tokenizer, f"{name}.processing_class")
    return names
