import statistics
import time

import datasets
import numpy as np
import pyarrow as pa

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report

MODEL = "distilbert/distilgpt2"


def statements(rows):
    informal = [f"The sum of {n} and {n + 1} is odd" + ", as one of the two is even" * (n % 3) for n in range(1000)]
    formal = [f"theorem t{n} : odd ({n} + {n + 1})" for n in range(1000)]
    table = pa.table({"informal statement": informal, "formal statement": formal}).take(np.arange(rows) % 1000)
    return datasets.Dataset(table, fingerprint=str(rows))


def bench_trainer(folder):
    import transformers as hf

    tokenizer, model = hf.AutoTokenizer.from_pretrained(MODEL), hf.AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    ends = []

    def collate(rows):
        texts = [f"{row['informal statement']} {row['formal statement']}" for row in rows]
        return tokenizer(texts, padding=True, return_tensors="pt")

    class Clock(hf.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    def broken(dataset):
        quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
        args = hf.TrainingArguments(folder, max_steps=6, warmup_steps=500, per_device_train_batch_size=4, **quiet)
        return hf.Trainer(model, args, collate, dataset, statements(1000), callbacks=[Clock()])

    def check(trainer):
        result = dx.check_trainer(trainer)
        assert len(result.findings) == 3
        return result

    large = statements(5_000_000)
    sets = {
        "100 rows": statements(100),
        "5 million rows": large,
        "5 million shuffled rows": large.shuffle(seed=0),
        "a stream of 5 million rows": large.to_iterable_dataset(),
        "a list of a million rows": list(statements(1000)) * 1000,
    }
    times = race(*(lambda trainer=trainer: check(trainer) for trainer in map(broken, sets.values())), repeats=3)
    exported, trainer = {}, broken(sets["100 rows"])
    exec(check(trainer).to_code(), exported)
    exported["apply_fixes"](trainer)
    trainer.train()
    step = statistics.median(np.diff(ends))  # which leaves out the first, slower one
    for name, ours in zip(sets, times, strict=True):
        report(f"checking distilgpt2 on {name}, in training steps", ours / step, most=5, detail=ms(ours, step))
