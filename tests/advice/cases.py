"""A fault for each printed fix that `test_fixes.py` runs, as the cells of a user who has names of their own."""

from typing import NamedTuple

BLOCK = r"(?s)\n(    .*)"
QUOTED = r"`([^`]+)`"


class Case(NamedTuple):
    """`ask` gives the result. `printed` picks the code from the fix, and `cell` is what the user makes of it."""

    code: str
    setup: str
    ask: str
    printed: str = BLOCK
    cell: str = "{}"


def by_option(code, name, content, printed, cell="chosen = dict({})"):
    setup = f"open({name!r}, 'wb').write({content!r}); chosen = {{}}"
    return Case(code, setup, f"dx.check({name!r}, deep=True, **chosen)", printed, cell)


FILES = [
    by_option(
        "wrong-encoding",
        "a.csv",
        "name,n\né,1\nb,2\n".encode("cp1252"),
        r'encoding=.*?("cp\d+")',
        "chosen = dict(encoding={})",
    ),
    by_option("bad-line", "a.jsonl", b'{"a": 1}\n{"a"\n{"a": 3}\n', r"(bad_lines=.\w+.)"),
    by_option("ambiguous", "a.tsv", b'id\ttext\n1\t"wow\n2\tb\n3\t5"\n4\td\n', r"(quoted=\w+)"),
    by_option("numbers-as-text", "a.csv", b"id,price\n1,$5\n2,$6\n3,$7\n", r"(numbers=.\w+.)"),
    by_option("unknown-format", "a.dat", b"id^n\n1^2\n3^4\n", r"pass (delimiter=)", "chosen = dict({}'^')"),
    Case(
        "unsupported",
        "import numpy; path = 'a.npy'; numpy.save(path, numpy.array([{'n': 1}, {'n': 2}])); rows = path",
        "dx.check(rows, deep=True)",
        r"with (numpy.*\))",
        "rows = {}",
    ),
]

ROWS = """
    import torch, numpy
    class Songs(torch.utils.data.Dataset):
        def __init__(self, item):
            self.item, self.dice = item, numpy.random.default_rng(0)
        def __len__(self):
            return 16
        def __getitem__(self, at):
            return self.item(self, at)
    def make(rows, **more):
        return torch.utils.data.DataLoader(rows, 4, **more)
"""
TABLE = """
    import datasets, numpy, torch
    def make(rows):
        def pack(batch):
            return torch.stack([torch.as_tensor(row["x"]) for row in batch])
        return torch.utils.data.DataLoader(rows, 64, collate_fn=pack)
"""
LOADERS = [
    Case(
        "sample-error",
        ROWS + "    train_dl = make(Songs(lambda _, at: 1 / (at - 5)))",
        "dx.check(train_dl)",
        QUOTED,
        "train_dl = make({})",
    ),
    Case(
        "no-rank-split",
        ROWS + "    songs = Songs(lambda _, at: at); train_dl = make(songs, shuffle=True)",
        "dx.check(train_dl, world_size=2)",
        r"(sampler=\S+)\)",
        "train_dl = make(songs, {}, num_replicas=2, rank=0))",  # which a running job gives by itself
    ),
    Case(
        "repeated-randomness",
        ROWS + "    songs = Songs(lambda self, _: self.dice.random()); train_dl = make(songs, num_workers=2)",
        "dx.check(train_dl)",
        QUOTED,
        "def seed(_):\n    {}\ntrain_dl = make(songs, num_workers=2, worker_init_fn=seed)",
    ),
    Case(
        "depends-on-setting",
        ROWS + "    stored = torch.ones(16, 2); train_dl = make(Songs(lambda _, at: stored[at].div_(255)))",
        "dx.check(train_dl, seconds=240)",
        r"(\.clone\(\))",
        "train_dl = make(Songs(lambda _, at: stored[at]{}.div_(255)))",
    ),
    Case(
        "no-tensor-format",
        TABLE + "    clips = datasets.Dataset.from_dict({'x': numpy.ones((256, 8000), 'f4')})",
        "dx.profile_loader(make(clips))",
    ),
]


def of_trainer(code, arguments, printed=BLOCK, cell="{}", then=""):
    setup = f"""
        from tests.trainer import trainers as t
        words = t.tokenizer()
        def make(**more):
            return t.trainer({arguments}, **more)
        fit = make()
        {then}"""
    return Case(code, setup, "dx.check(fit)", printed, cell)


def of_arguments(code, arguments):
    return of_trainer(code, arguments, r"TrainingArguments\(\.\.\., (.*)\)", "fit = make({})")


TRAINERS = [
    of_trainer("text-labels", "t.bert(), t.MOODS, t.padding()"),
    of_trainer("text-labels", "t.t5(), t.MOODS, t.hf.DataCollatorForSeq2Seq(words)"),
    of_trainer("label-out-of-range", "t.bert(), t.classes(labels=-1), t.padding()"),
    of_trainer("collator-error", "t.bert(), t.classes(labels=None), t.padding()"),
    of_trainer("collator-error", "t.bert(), t.classes(), t.padding(), evaluate={'dev': t.classes(labels=None)}"),
    of_trainer(
        "unequal-lengths",
        "t.bert(), t.classes(), t.hf.default_data_collator, extras={'processing_class': words}",
        r"data_collator=(.*)\)",
        "from transformers import DataCollatorWithPadding; fit.data_collator = {}",
    ),
    of_trainer("no-pad-token", "t.bert(), t.classes(), t.padding(None)"),
    of_trainer("no-loss", "t.gpt2(), t.tokenised(), t.padding()"),
    of_trainer("eos-masked", "t.gpt2(), t.tokenised(end=' <end>'), t.causal('<end>')"),
    of_trainer("padding-in-loss", "t.gpt2(), t.tokenised(labels=t.copied, **t.FULL), t.padding()"),
    of_trainer("model-error", "t.gpt2(t.hf.GPT2ForSequenceClassification), t.classes(), t.padding()"),
    of_trainer(
        "token-out-of-range",
        "t.bert(vocab_size=40), t.classes(), t.hf.DataCollatorWithPadding(words)",
    ),
    of_trainer(
        "all-labels-masked",
        "t.t5(), t.with_row(t.tokenised(labels=t.copied), 5, labels=[-100]), t.seq2seq()",
        r"\n +(.*filter.*)",
    ),
    of_arguments(
        "columns-dropped", "t.gpt2(), t.statements(), lambda rows: t.causal()([words(row['source']) for row in rows])"
    ),
    of_trainer("labels-shifted", "t.gpt2(), t.tokenised(labels=lambda _, ids: [*ids[1:], 9]), t.seq2seq()"),
    of_trainer("dataset-error", "t.gpt2(), t.datasets.DatasetDict(all=t.tokenised()), t.causal()"),
    of_trainer("dataset-error", "t.gpt2(), t.tokenised().to_pandas(), t.causal()"),
    of_trainer("dataset-error", "t.gpt2(), words(t.texts()), t.causal()"),
    of_trainer("dataset-error", "t.gpt2(), dict(words(t.texts())), t.causal()"),
    of_trainer(
        "no-max-steps",
        "t.gpt2(), t.Streamed(t.tokenised()) if more else t.tokenised(), t.causal()",
        r"TrainingArguments\(\.\.\., (.*)\)",
        "ROWS = 16; fit = make({})",
        then="fit.train_dataset = t.Streamed(fit.train_dataset)",
    ),
    of_trainer(
        "mostly-padding",
        "t.gpt2(), t.tokenised(padding='max_length', max_length=32), t.causal()",
        r"tokenizer\(\.\.\., (.*)\)",
        "fit.train_dataset = t.tokenised({})",
    ),
    of_trainer(
        "one-shot-data",
        "t.gpt2(), t.Streamed([]), t.causal(), max_steps=2",
        cell="def rows():\n    yield from t.tokenised()\n{}\n"
        "fit.train_dataset = type('Anew', (t.torch.utils.data.IterableDataset,), dict(__iter__=__iter__))()",
        then="fit.train_dataset.rows = (row for row in t.tokenised())",
    ),
    of_arguments(
        "no-batches", "t.gpt2(), t.tokenised(2), t.causal(), **{} if more else {'dataloader_drop_last': True}"
    ),
    of_arguments(
        "warmup-exceeds-steps", "t.gpt2(), t.tokenised(), t.causal(), **{} if more else {'warmup_steps': 500}"
    ),
]

CASES = [*FILES, *LOADERS, *TRAINERS]
