"""A Trainer check leaves weights, buffers and arrays as they were, whatever their size and however they are written."""

import copy
import hashlib
import os
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dsexplore as dx
from dsexplore.trainer import arrays
from tests.support import MIB, linux_only, slow, stack
from tests.trainer.trainers import END, case, causal, first_batch, gpt2, tokenised, trainer

pytestmark = [slow, stack]
WIDTH = 200  # a weight of this width is too large to be saved ahead


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    """So that small models take the way of large ones: in chunks, to a file."""
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 50_000)


class Momentum(torch.nn.Module):
    def __init__(self, write=None, width=WIDTH, layers=1):
        super().__init__()
        self.student = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.register_buffer("queue", torch.rand(width, width).bfloat16().t())
        self.register_buffer("graph", torch.eye(width).to_sparse())
        self.norm = torch.nn.BatchNorm1d(20_000)
        self.counts = np.arange(100_000.0).reshape(2, -1).T
        self.write = write

    def forward(self, features, labels):
        with torch.no_grad():
            self.write(self)
        return {"loss": (self.student(features)[:, 0] - labels).square().mean()}

    def values(self):
        tensors = {name: each.to_dense() for name, each in self.state_dict().items()}
        contents = {name: (each.dtype, each.shape, each.double().numpy().tobytes()) for name, each in tensors.items()}
        return contents, [each.requires_grad for each in self.parameters()], self.counts.tobytes()


def rows(width=WIDTH):
    return [{"features": torch.rand(width), "labels": 0.5} for _ in range(8)]


def by_rebinding(model):
    model.teacher[0].weight.data = model.teacher[0].weight.data * 0.5 + 1


def twice(model):
    model.teacher[0].weight[3].add_(1)
    model.teacher[0].weight.mul_(2)
    model.teacher[0].weight.data = torch.zeros(5)


def in_a_thread(model):
    thread = threading.Thread(target=model.teacher[0].weight.add_, args=(1,))
    thread.start()
    thread.join()


def in_inference_mode(model):
    with torch.inference_mode():
        model.teacher[0].weight.add_(1)


WRITES = {
    "in place": lambda model: model.teacher[0].weight.data.mul_(0.5).add_(1),
    "rebinding": by_rebinding,
    "a part, all, then another shape": twice,
    "foreach": lambda model: torch._foreach_add_(list(model.teacher.parameters()), 1),
    "out=": lambda model: torch.add(model.student[0].weight, 1, out=model.teacher[0].weight),
    "through NumPy": lambda model: model.teacher[0].weight.numpy().fill(3),
    "a queue": lambda model: model.queue.__setitem__((slice(None), [1, 5]), 7.0),
    "a sparse buffer": lambda model: model.graph.mul_(2),
    "a batch norm": lambda model: model.norm.train()(torch.rand(2, 20_000)),
    "an array": lambda model: np.add(model.counts, 1, out=model.counts),
    "freezing": lambda model: model.student.requires_grad_(False),
    "a conversion": lambda model: model.teacher.half(),
    "a thread": in_a_thread,
    "inference mode": in_inference_mode,
}


@pytest.mark.parametrize("name", WRITES)
def test_whatever_a_forward_pass_writes_is_put_back(name):
    model = Momentum(WRITES[name])
    before = model.values()
    weight = model.teacher[0].weight.data_ptr()
    report = dx.check(trainer(model, rows()))
    assert report.findings == [] and model.values() == before and model.teacher[0].weight.data_ptr() == weight
    model(torch.rand(2, WIDTH), 0.5)
    assert model.values() != before


def test_a_full_disk_loses_no_weight(monkeypatch):
    def full(**_):
        return open("/dev/full", "w+b", buffering=0)

    if not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    monkeypatch.setattr(arrays.tempfile, "TemporaryFile", full)
    before = (model := Momentum(WRITES["in place"])).values()
    assert dx.check(trainer(model, rows())).findings == [] and model.values() == before


def test_a_hook_on_a_stock_model_and_a_tensor_that_nothing_leads_to():
    model = gpt2(n_embd=128)
    os.held_elsewhere = torch.zeros(100_000)  # as the object of a library would hold one

    def hook(layer, *_):
        layer.weight.data.add_(1)
        os.held_elsewhere.add_(1)

    model.transformer.h[0].mlp.c_fc.register_forward_hook(hook)
    before = copy.deepcopy(model.state_dict())
    try:
        assert dx.check(trainer(model, tokenised(), causal())).ok and not os.held_elsewhere.any()
    finally:
        del os.held_elsewhere
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_a_model_of_very_many_layers_and_a_lazy_one():
    def write(model):
        model.experts[-1].weight.data = torch.ones(1, 1)
        model.lazy(torch.ones(1, 3))

    model = Momentum(write)
    model.experts = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(1100))
    model.lazy = torch.nn.LazyLinear(2)
    before = model.eval().experts[-1].weight.item()
    assert dx.check(trainer(model, rows())).findings == []
    assert model.experts[-1].weight.item() == before and not any(layer.training for layer in model.modules())
    assert model.lazy.has_uninitialized_params() and model.lazy(torch.ones(1, 5)).shape == (1, 2)


@linux_only
def test_a_large_model_is_not_held_twice(monkeypatch):
    def write(model):
        for weight in model.teacher.parameters():
            weight.mul_(0.5)

    def peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    monkeypatch.undo()
    dx.check(trainer(model := Momentum(write, 16), rows(16)))
    model.teacher = torch.nn.ParameterList(torch.ones(32 * MIB // 4) for _ in range(10))
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present memory
    before = peak_bytes()
    assert dx.check(trainer(model, rows(16))).findings == []
    assert peak_bytes() - before < 160 * MIB and all(weight.min() == 1 for weight in model.teacher)


class Careless(torch.utils.data.Dataset):
    """Changes all that it holds, at an index that the check cannot foresee."""

    def __init__(self, path):
        self.by_id = {f"r{at}": {"input_ids": [5, 6]} for at in range(3000)}
        self.listed = [{"seen": []} for _ in range(3000)]
        self.order = list(range(1_000_001))
        self.frame = pd.DataFrame({"reads": np.zeros(3000)})
        mapped = np.lib.format.open_memmap(path, "w+", np.int32, (3000, 4))
        self.cache = mapped[1:, 1]
        self.parts = (np.asarray(mapped),)

    def __len__(self):
        return 16

    def __getitem__(self, index):
        at = 2900 - index
        self.by_id[f"r{at}"]["input_ids"].append(END)
        self.listed[at]["seen"].append(index)
        self.order[-1 - index] = 0
        self.frame.loc[at, "reads"] += 1
        self.cache[at] = 9
        self.parts[0][at, 0] = 1
        assert self.parts[0][at + 1, 1] == 9
        return self.by_id[f"r{at}"]

    def values(self):
        return copy.deepcopy((self.by_id, self.listed)), sum(self.order), self.frame.sum().item(), self.cache.tolist()


def test_long_containers_frames_and_mapped_files_stay(tmp_path):
    dataset = Careless(path := tmp_path / "cache.npy")
    before = dataset.values(), hashlib.sha256(path.read_bytes()).digest()
    assert dx.check(trainer(gpt2(), dataset, causal())).findings == []
    assert (dataset.values(), hashlib.sha256(path.read_bytes()).digest()) == before
    assert (type(dataset.by_id), type(dataset.listed)) == (dict, list)
    dataset[0]
    assert np.load(path).any()


def test_the_fixes_take_no_name_and_outlast_a_later_export():
    names = {}
    exec(dx.check(target := case()).to_code(), names)
    assert {name for name in names if not name.startswith("_")} == {"apply_fixes"}
    first = names["apply_fixes"]
    exec(dx.check(trainer(gpt2(), tokenised(), causal(), max_steps=1, warmup_steps=5)).to_code(), names)
    first(target)
    assert "labels" in first_batch(target)
