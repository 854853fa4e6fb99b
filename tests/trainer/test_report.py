"""A TrainerReport is a plain record: it is shown and saved without a Trainer."""

import json

from dsexplore.base import codes
from dsexplore.report.findings import Finding
from dsexplore.trainer.report import DecodedRow, Span, TrainerReport


def test_a_report_that_was_built_by_hand():
    report = TrainerReport(
        "The Trainer has 1 fault: padding-in-loss.",
        [Finding.of(codes.PADDING_IN_LOSS, "Padding counts.", "Mask it.", row=3)],
        "Checked: all 4 rows.",
        stages={"training set": {"Dataset": "4 rows"}, "evaluation set": {}},
        batch=[DecodedRow(3, "input_ids", [Span("a <b>", "input", 2), Span("<pad>", "padding-in-loss", 1)], "1")],
        batch_title="A batch of the training set",
    )
    assert "input_ids of row 3: a <b> [padding-in-loss: <pad>] -> 1" in str(report)
    html = report._repr_html_()
    assert "a &lt;b&gt;" in html and "padding that counts in the loss" in html and "not reached" in html
    assert json.loads(json.dumps(report.to_dict()))["batch"][0]["spans"][1]["mark"] == "padding-in-loss"
