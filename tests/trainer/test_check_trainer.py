"""The case itself, on every kind of dataset and wrapper, and the ways to the check."""

import json
import sys

import peft
import pytest
import torch
import transformers as hf

import dsexplore as dx
from tests.support import ROOT, codes, finding, run_python, slow, stack
from tests.trainer.trainers import (
    END,
    FORMS,
    apply_fixes,
    bert,
    case,
    causal,
    first_batch,
    gpt2,
    learns,
    padding,
    parity,
    seq2seq,
    statements,
    t5,
    tokenised,
    tokenizer,
    trainer,
    with_row,
)

pytestmark = slow
CASE = ["columns-dropped", "no-loss", "warmup-exceeds-steps"]


def lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True))


def compiled(model):
    return torch.compile(model, backend="eager")


def goes_round(target):
    report = dx.check_trainer(target)
    assert codes(report) == report.fixable == CASE
    assert "reads 'informal statement', 'formal statement'. " in report.findings[0].message
    apply_fixes(report, target)
    assert dx.check_trainer(target).findings == []
    assert learns(target)
    return report


def test_each_fault_of_the_case_is_real():
    with pytest.raises(ValueError, match="No columns in the dataset match"):
        case().train()
    target = case(remove_unused_columns=False)
    with pytest.raises(ValueError, match="did not return a loss"):
        target.train()
    assert not learns(trainer(gpt2(), tokenised(), causal(), max_steps=1, warmup_steps=500))


@pytest.mark.parametrize("form", FORMS)
def test_the_case_on_each_kind_of_dataset(form):
    with pytest.raises((KeyError, ValueError)):
        case(FORMS[form](statements())).train()
    target = case(FORMS[form](statements()), evaluate=FORMS[form](statements(6)))
    report = goes_round(target)
    assert "evaluation set too" in report.findings[0].message
    assert "eval_loss" in target.evaluate()


needs_stances = pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="training would really compile")


@stack
def test_the_case_behind_peft():
    goes_round(case(model=lora(gpt2())))


def test_a_compiled_model_is_run_only_where_that_compiles_nothing():
    model = gpt2()
    model.lm_head = compiled(model.lm_head)
    report = dx.check(trainer(model, tokenised(), causal()))
    assert report.ok and ("torch before 2.6" in report.coverage) != hasattr(torch.compiler, "set_stance")


@needs_stances
@pytest.mark.parametrize("wrap", [compiled, lambda model: compiled(lora(model))], ids=["compile", "both"])
def test_the_case_behind_a_wrapper(wrap):
    with torch.compiler.set_stance("force_eager"):  # the wrapper is real, and only its training is spared the wait
        goes_round(case(model=wrap(gpt2())))


def test_the_case_with_distilgpt2():
    try:
        words = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    rows = {"informal statement": "Two is even.", "formal statement": "even 2<|endoftext|>"}
    dataset = with_row(statements(2), 0, **rows)
    report = goes_round(case(dataset, model, words, optim="sgd", learning_rate=0.01))
    line = next(line for line in report.batch if line.row == 0)
    assert [span.mark for span in line.spans] == ["loss", "padding"]
    assert line.spans[0].text == "Two is even. even 2<|endoftext|>"


def test_the_added_labels_keep_real_ends_and_mask_padding():
    apply_fixes(dx.check(target := case()), target)
    batch = first_batch(target)
    assert (batch["attention_mask"] == 0).any()
    assert torch.equal(batch["labels"] == -100, batch["attention_mask"] == 0)
    assert (batch["labels"] == END).sum(1).tolist() == [1] * 4


def test_a_collator_that_reads_with_get_trains_on_nothing_in_silence():
    words = tokenizer()

    def collate(rows):
        batch = words([f"w1 w2 {row.get('formal statement', '')}" for row in rows], padding=True, return_tensors="pt")
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    target = trainer(gpt2(), statements().to_iterable_dataset(), collate, max_steps=1)
    assert first_batch(target)["input_ids"].shape == (4, 2)
    report = dx.check(target)
    assert codes(report) == ["columns-dropped"] and "reads 'formal statement'. " in report.findings[0].message


@needs_stances
@stack
def test_compile_hides_the_signature_and_the_labels():
    def make():
        dataset = tokenised(labels=parity).add_column("text", ["a"] * 16)
        return trainer(compiled(bert()), dataset, padding(), evaluate=dataset)

    with pytest.raises(ValueError, match="No columns in the dataset match"):
        make().train()
    frames = torch._dynamo.utils.counters["frames"]["total"]
    report = dx.check(target := make())
    assert torch._dynamo.utils.counters["frames"]["total"] == frames
    assert codes(report) == ["columns-dropped", "no-loss"] and "torch.compile" in report.findings[0].message
    apply_fixes(report, target)
    assert dx.check(target).findings == []
    with torch.compiler.set_stance("force_eager"):
        assert learns(target) and "eval_loss" in target.evaluate()


def test_the_exported_code_needs_no_dsexplore(tmp_path):
    (tmp_path / "fixes.py").write_text(dx.check(case()).to_code())
    script = """
        import sys
        sys.path += sys.argv[1:]
        import fixes
        from tests.trainer import trainers
        fixes.apply_fixes(target := trainers.case())
        print(trainers.learns(target))
    """
    assert run_python(script, tmp_path, ROOT, without_dsexplore=True).endswith("True")


def test_the_report_shows_each_stage_and_a_batch():
    report = dx.check(case(evaluate={"dev": statements(4)}))
    assert list(report.stages) == ["training set", "evaluation set 'dev'"]
    stages = report.stages["training set"]
    assert stages["Dataset"] == "16 rows of 'informal statement', 'formal statement', 'source'"
    assert stages["Column removal"].startswith("no column left")
    assert "input_ids (4×" in stages["Collator"] and "once mended: loss " in stages["Forward pass"]
    for line in report.batch:
        row = statements()[line.row]
        assert line.spans[0].text == f"{row['informal statement']} {row['formal statement']}"
    html = report._repr_html_()
    assert "&lt;end&gt;" in html and "<end>" not in html and 'dsx-padding"' in html
    assert "remove_unused_columns=False" in str(report) and "[padding: <end>" in str(report)
    assert repr(report) == f"<TrainerReport: {', '.join(CASE)}>"
    assert json.loads(json.dumps(report.to_dict()))["batch"][0]["spans"][0]["mark"] == "loss"


def test_the_batch_marks_prompts_targets_and_classes():
    answers = tokenised(4, labels=lambda row, ids: [-100, -100, *ids[2:]])
    line = min(dx.check(trainer(gpt2(), answers, seq2seq())).batch, key=lambda line: line.row)
    assert [(span.mark, span.tokens) for span in line.spans] == [("masked", 2), ("loss", 2), ("padding", 3)]
    lines = dx.check(trainer(t5(), tokenised(4, labels=lambda row, ids: ids[row:]), seq2seq())).batch
    assert [(line.part, line.spans[0].mark) for line in lines[:2]] == [("input_ids", "input"), ("labels", "loss")]
    lines = dx.check(trainer(bert(id2label={0: "even", 1: "odd"}), tokenised(4, labels=parity), padding())).batch
    assert {line.row: line.label for line in lines}[3] == "1 (odd)"


def test_a_healthy_report_exports_one_comment():
    report = dx.check(trainer(gpt2(), tokenised(), causal()))
    assert report.ok and report.to_code() == "# No fault showed in the Trainer.\n"
    assert "all 16 rows of the training set (3 batches through the model)" in report.coverage


def test_the_magics_and_the_panel(shell, monkeypatch):
    cells = []
    monkeypatch.setattr(shell, "set_next_input", lambda code, replace: cells.append(code))
    monkeypatch.setitem(shell.user_ns, "trainer", case())
    report = shell.run_line_magic("dsexplore", "check trainer --rows 8")
    assert codes(report) == CASE and "a sample of" in report.coverage
    shell.run_line_magic("dsexplore", "export")
    assert cells == [report.to_code().rstrip()]
    panel = dx.explore(report)
    assert "def apply_fixes" in panel.code and "dsx-batch" in panel.view["html"]


def test_a_check_outlives_the_arguments_of_a_later_trainer():
    first, _ = case(), case()
    assert codes(dx.check(first)) == CASE


def test_wrong_calls_get_a_short_message(monkeypatch):
    with pytest.raises(dx.OptionError, match="of type GPT2LMHeadModel, not a Trainer"):
        dx.check_trainer(gpt2())
    with pytest.raises(dx.OptionError, match="the class Trainer"):
        dx.check_trainer(hf.Trainer)
    with pytest.raises(dx.OptionError, match="rows=0"):
        dx.check_trainer(case(), rows=0)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(dx.MissingDependencyError, match="needs transformers"):
        dx.check_trainer(object())


def test_an_interrupt_keeps_what_was_found():
    def collate(rows):
        raise KeyboardInterrupt

    report = dx.check(trainer(gpt2(), tokenised(), collate, max_steps=1, warmup_steps=5))
    assert not report.ok and finding(report, "not-checked") and finding(report, "warmup-exceeds-steps")
