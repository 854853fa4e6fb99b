"""Tiny models, a tokenizer and rows, for the tests of `check_trainer`. Nothing is downloaded."""

import random
import tempfile
import textwrap

import datasets
import tokenizers
import torch
import transformers as hf

WORDS = [f"w{number}" for number in range(60)]
END, PAD, MASK = 0, 1, 2
VOCABULARY = len(WORDS) + 4
FOLDER = tempfile.TemporaryDirectory()
QUIET = {"report_to": [], "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "use_cpu": True}


def tokenizer(pad="<pad>"):
    """With pad="<end>" it is like GPT-2's as people set it up."""
    words = {word: number for number, word in enumerate(["<end>", "<pad>", "<mask>", "<unk>", *WORDS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    names = {"eos_token": "<end>", "unk_token": "<unk>", "mask_token": "<mask>", "pad_token": pad}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **names
    )


def texts(count=16, end="", seed=0):
    dice = random.Random(seed)
    return [" ".join(dice.choices(WORDS, k=4 + row % 7)) + end for row in range(count)]


def tokenised(count=16, end="", labels=None, pad="<pad>", **options):
    """`labels` makes a row's labels from its number and its ids."""
    columns = dict(tokenizer(pad)(texts(count, end), **options))
    if labels:
        columns["labels"] = [labels(row, ids) for row, ids in enumerate(columns["input_ids"])]
    return datasets.Dataset.from_dict(columns)


def with_row(dataset, index, **values):
    return datasets.Dataset.from_list([row | values if at == index else row for at, row in enumerate(dataset)])


def copied(row, ids):
    return ids


def parity(row, ids):
    return row % 2


def gpt2(kind=hf.GPT2LMHeadModel, **options):
    sizes = {"n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return kind(hf.GPT2Config(vocab_size=VOCABULARY, bos_token_id=END, eos_token_id=END, **sizes | options))


def sized(config, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return config(**{"vocab_size": VOCABULARY, "max_position_embeddings": 32, "pad_token_id": PAD} | sizes | options)


def bert(kind=hf.BertForSequenceClassification, **options):
    return kind(sized(kind.config_class, **options))


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    ids = {"pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": PAD}
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=VOCABULARY, **sizes, **ids))


def bart(kind=hf.BartForConditionalGeneration):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    ids = {"pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": END, "forced_eos_token_id": END}
    return kind(hf.BartConfig(vocab_size=VOCABULARY, d_model=16, max_position_embeddings=32, **sizes, **ids))


def trainer(model, dataset, collator=None, *, evaluate=None, kind=hf.Trainer, extras=None, **arguments):
    usual = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "num_train_epochs": 1}
    options = hf.Seq2SeqTrainingArguments if issubclass(kind, hf.Seq2SeqTrainer) else hf.TrainingArguments
    args = options(FOLDER.name, **QUIET | usual | arguments)
    return kind(model, args, collator, train_dataset=dataset, eval_dataset=evaluate, **extras or {})


def padding(pad="<pad>"):
    return hf.DataCollatorWithPadding(tokenizer(pad))


def causal(pad="<pad>"):
    return hf.DataCollatorForLanguageModeling(tokenizer(pad), mlm=False)


def seq2seq(model=None, pad="<pad>"):
    return hf.DataCollatorForSeq2Seq(tokenizer(pad), model=model)


def statements(count=16):
    return datasets.Dataset.from_dict(
        {"informal statement": texts(count), "formal statement": texts(count, " <end>", 1), "source": ["a"] * count}
    )


def case(dataset=None, model=None, words=None, **arguments):
    """A collator that tokenises two columns of text, and works in a DataLoader."""
    words = tokenizer(pad=None) if words is None else words

    def collate(rows):
        if words.pad_token is None:
            words.pad_token = words.eos_token
        joined = [f"{row['informal statement']} {row['formal statement']}" for row in rows]
        return words(joined, padding=True, truncation=True, max_length=32, return_tensors="pt")

    dataset = statements() if dataset is None else dataset
    return trainer(
        gpt2() if model is None else model, dataset, collate, **{"max_steps": 1, "warmup_steps": 500} | arguments
    )


class Listed(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = list(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Streamed(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = list(rows)

    def __iter__(self):
        return iter(self.rows)


FORMS = {
    "map": lambda dataset: dataset,
    "torch format": lambda dataset: dataset.with_format("torch"),
    "iterable": lambda dataset: dataset.to_iterable_dataset(2).shuffle(seed=0, buffer_size=4),
    "interleaved": lambda dataset: datasets.interleave_datasets([dataset, dataset.shuffle(seed=0)]),
    "interleaved streams": lambda dataset: datasets.interleave_datasets(
        [dataset.to_iterable_dataset(), dataset.to_iterable_dataset()], probabilities=[0.5, 0.5], seed=0
    ),
    "torch": Listed,
    "torch stream": Streamed,
    "list": list,
}


def apply_fixes(report, target):
    exported = {}
    exec(report.to_code(), exported)
    exported["apply_fixes"](target)


def learns(target):
    """Whether training changes a weight."""
    before = [weight.detach().clone() for weight in target.model.parameters()]
    target.train()
    return not all(map(torch.equal, before, target.model.parameters()))


def first_batch(target):
    return next(iter(target.get_train_dataloader()))


FULL = {"padding": "max_length", "max_length": 12}


def classes(**row):
    return with_row(tokenised(labels=parity), 5, **row)


def long_row(length, **more):
    return {"input_ids": [7] * length, "attention_mask": [1] * length, **more}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(VOCABULARY, 4), torch.nn.Linear(4, 2)

    def forward(self, input_ids, labels=None):
        logits = self.head(self.table(input_ids).mean(1))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


RAW = {"remove_unused_columns": False}
MOODS = tokenised(labels=lambda row, ids: ["good", "bad"][row % 2])


def shown_edit(found):
    return textwrap.dedent(found.fix.partition("\n")[2])
