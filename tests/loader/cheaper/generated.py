"""Generated datasets, as the source of a module with a class `Job(folder)` and `between_epochs(dataset, epoch)`.

Call `between_epochs` before each of `EPOCHS` epochs. It changes the module's globals and the files, so each side of a
comparison needs its own import of the module and its own `write_files(folder)`.

Every step takes a writable float32 array of 16×16×3 to another, which is why every program runs.
"""

from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np
from hypothesis import strategies as st

from tests.loader.cheaper.files import write_masks, write_pictures

ROWS = 6
EPOCHS = 5  # changes come in epochs 1 to 3, so each is followed by an epoch that could be served from a store
DEEPEST = 2  # branches, loops and helpers inside one another


def write_files(folder):
    write_pictures(folder, ROWS, name="picture{}.png", size=(32, 32))
    write_masks(folder, ROWS, name="mask{}.png", size=(32, 32))
    for at in range(ROWS):
        np.save(folder / f"array{at}.npy", np.random.default_rng(at).random((32, 32, 3), dtype=np.float32))


# In a template, {a} and {b} are arrays, {k} is a number, {i} is the index, and {p} is a chance.
LOADS = [
    'np.array(Image.open(self.pictures[{i}]).convert("RGB").resize((16, 16)), dtype=np.float32) / 255',
    'np.array(Image.open(self.masks[{i}]).resize((16, 16)).convert("RGB")).astype(np.float32)',
    'np.load(os.path.join(self.folder, f"array{{{i}}}.npy"))[::2, ::2]',
    "read(self.pictures[{i}])",
    "read(self.pictures[{i} % 2], self.resample)",
    "read(self.pictures[self.order[{i}]])",
    "read(random.choice(self.pictures))",
    'read(sorted(glob.glob(f"{{self.folder}}/picture{{{i}}}*.png"))[-1])',
    "np.mean([read(path) for path in self.pictures[{i} : {i} + 2]], axis=0)",
]
FIXED = [
    "{a} = {a} * 0.5 + 1",
    "{a} = np.sqrt(np.abs({a}))",
    "{a} = ({a} - {a}.mean()) / ({a}.std() + 1)",
    "{a} = np.roll({a}, {i}, axis=0)",
    "{a} = {a} + {b}",
    "{a} = {a} + {k}",
    "{k} = float({a}[0, 0, 0]) % 2",
    "{a} = torch.from_numpy({a}.copy()).tanh().numpy()",
    "{a} = np.stack([{a}[..., {k}] for {k} in (2, 0, 1)], axis=-1)",
    "{a} = (lambda {k}: {k} / 2)({b})",
    "{a} = {a} + ({k} := 0.25)",
    "assert {a}.shape == (16, 16, 3), {i}",
]
VIEWS = [
    "{a} = {a}[::-1]",
    "{a} = {a}.transpose(1, 0, 2)",
    "{a} = np.ascontiguousarray({a})",
    "{a} = np.asarray({b})",
    "{a}, {b} = {b}, {a}",
    "{a} = {b}[:, ::-1]",
]
EDITS = [
    "{a} *= 0.5",
    "{a}[:4] = {k}",
    "{a}[{a} > 0.5] = 0.25",
    "np.clip({a}, 0.2, 0.8, out={a})",
    "corner = {a}[2:6, 2:6]\ncorner += 1",
    "{a}.sort(axis=0)",
    "darken({a})",
    'held = {{"a": {a}}}\nheld["a"][0] -= 1',
]
DRAWS = [
    "{a} = {a} + random.random()",
    "{a} *= np.random.uniform(0.5, 1)",
    "{a} = {a} + torch.rand(16, 16, 3).numpy()",
    "{a}[random.randrange(16)] = 0",
    "{k} = random.random()",
    "np.random.rand()",
    "np.random.shuffle({a})",
    "{a} = {a} + uniform(0, 1)",
    "{a} = {a} + float(self.rng.random())",
    "{a} = {a} + float(RNG.random())",
    "{a} = {a} + float(np.random.default_rng([self.epoch, {i}]).random())",
    "if random.random() < {p}:\n    {a}, {b} = {a}[::-1], {b}[::-1]",
]
STATE = [
    "{a} = {a} * self.gain",
    "{a} = {a} * GAIN",
    '{a} = {a} + CONFIG["shift"]',
    "{a} = {a} + self.opt.shift",
    "{a} = {a} + self.shift",
    "{a} = {a} + Job.LEVEL",
    "{a} = {a} - self.table[{i}]",
    "{a} = {a} + self.order[0]",
    "{a} = self.transform({a})",
    "{a} = self.scale({a})",
    "{a} = finish({a})",
    "for step in self.steps:\n    {a} = step({a})",
]
EFFECTS = [
    "self.calls += 1\n{a} = {a} + self.calls // 15",
    "SEEN.append({i})",
    "{a} = {a} + len(SEEN) // 15",
    "row = self.table[{i}]\nrow += 0.125\n{a} = {a} + row",
    "{a} = self.table[{i}]",
    "{a} = self.cache.setdefault({i}, {a})",
]
CONDITIONS = [
    "{i} % 2",
    "{i} == 5",
    "self.train",
    "not self.train",
    "self.epoch > 2",
    'CONFIG["augment"]',
    "{a}.mean() > 0.45",
    "{k} > 0.5",
    "random.random() < {p}",
    "{i} == 4 and torch.rand(1) < {p}",
]
# What a training loop may change, by the text that shows that a program reads it.
CHANGES = {
    "self.gain": ["dataset.gain = 0.75"],
    "self.train": ["dataset.train = False"],
    "self.resample": ["dataset.resample = Image.NEAREST"],
    "GAIN": ["GAIN = 0.25"],
    "CONFIG": ['CONFIG["shift"] += 1', "CONFIG.update(augment=True, shift=2.0)"],
    "self.opt": ["dataset.opt.shift = 3.0"],
    "self.shift": ["dataset.opt.shift += 1"],
    "LEVEL": ["Job.LEVEL = 2.0"],
    "self.table": ["dataset.table[3, 8, 8, 1] += 1"],
    "self.order": ["dataset.order.reverse()"],
    "self.cache": ["dataset.cache.clear()"],
    "self.transform": ["dataset.transform = np.cos", "dataset.transform = jitter"],
    "self.scale": ["dataset.scale.factor = 0.25", "dataset.scale.noise = 0.5", "dataset.scale = Scale(2.0)"],
    "self.steps": ["dataset.steps.insert(0, jitter)", "dataset.steps.pop()", "dataset.steps[0].factor = 2.0"],
    "finish": ["finish = jitter", "finish = np.cos"],
    "self.pictures": [
        "dataset.pictures.reverse()",
        "Image.open(dataset.pictures[1]).rotate(90).save(dataset.pictures[1])",
    ],
    "glob": ['Image.open(dataset.pictures[0]).save(f"{dataset.folder}/picture2_new.png")'],
    "self.masks": ["Image.open(dataset.masks[0]).rotate(90).save(dataset.masks[0])"],
    ".npy": ['np.save(f"{dataset.folder}/array1.npy", np.full((32, 32, 3), epoch, np.float32))'],
}
RETURNS = [
    "return x.copy(), m.copy(), k",
    'return {"image": torch.from_numpy(x.copy()).permute(2, 0, 1), "mask": m[..., 0] > 0.5, "index": idx}',
    "return torch.tensor(x + m), [idx, k]",
]

MODULE = """\
import glob
import os
import random
from random import uniform
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

GAIN = 1.5
CONFIG = {{"shift": 0.5, "augment": False}}
RNG = np.random.RandomState(7)
SEEN = []


def read(path, resample=Image.BILINEAR):
    with Image.open(path) as picture:
        return np.asarray(picture.resize((16, 16), resample)).astype("float32") / 255


def darken(x):
    x[8:] *= 0.5


def jitter(x):
    return x + random.random()


def finish(x):
    return x - 0.125


class Scale:
    def __init__(self, factor, noise=0.0):
        self.factor, self.noise = factor, noise

    def __call__(self, x):
        if self.noise:
            x = x + self.noise * np.random.rand()
        return x * self.factor


{functions}class Job(torch.utils.data.Dataset):
    LEVEL = 1.0

    def __init__(self, folder):
        self.folder = str(folder)
        self.pictures = [f"{{folder}}/picture{{at}}.png" for at in range({rows})]
        self.masks = [f"{{folder}}/mask{{at}}.png" for at in range({rows})]
        self.order = list(range({rows}))
        self.table = np.zeros(({rows}, 16, 16, 3), np.float32)
        self.train, self.epoch, self.calls, self.gain = True, 0, 0, 1.25
        self.resample = Image.BICUBIC
        self.opt = SimpleNamespace(shift=0.5)
        self.rng = np.random.default_rng(5)
        self.cache = {{}}
        self.transform = np.sin
        self.scale = Scale(0.5)
        self.steps = [Scale(0.75), np.abs, Scale(1.5), np.tanh]

    def __len__(self):
        return {rows}

    @property
    def shift(self):
        return 2 * self.opt.shift

{methods}    def __getitem__(self, idx):
{body}


def between_epochs(dataset, epoch):
    global GAIN, finish
    dataset.epoch = epoch
{changes}
"""


@dataclass(frozen=True)
class Scope:
    """The names that a block may use, and the statement that leaves its function."""

    arrays: tuple[str, ...]
    number: str
    index: str
    leave: str
    has_self: bool = True
    depth: int = 0


def _inside(text):
    return indent(text, "    ")


class Writer:
    def __init__(self, draw):
        self.draw = draw
        self.functions, self.methods = [], []
        self.helpers = 0

    def pick(self, options):
        return self.draw(st.sampled_from(options))

    def fill(self, templates, scope):
        template = self.pick([text for text in templates if scope.has_self or "self" not in text])
        a, b = self.pick(scope.arrays), self.pick(scope.arrays)
        return template.format(a=a, b=b, k=scope.number, i=scope.index, p=self.pick([0.5, 0.03]))

    def block(self, scope, most=3):
        return "\n".join(self.statement(scope) for _ in range(self.draw(st.integers(1, most))))

    def statement(self, scope):
        simple = [FIXED, FIXED, FIXED, VIEWS, EDITS, DRAWS, STATE, STATE, EFFECTS]
        compound = [self.branch, self.loop, self.early_return, self.guarded, self.helper, self.helper]
        kind = self.pick(simple + compound if scope.depth < DEEPEST else simple)
        return kind(replace(scope, depth=scope.depth + 1)) if callable(kind) else self.fill(kind, scope)

    def branch(self, scope):
        text = f"if {self.fill(CONDITIONS, scope)}:\n{_inside(self.block(scope))}"
        return text + f"\nelse:\n{_inside(self.block(scope))}" if self.pick([False, True]) else text

    def loop(self, scope):
        name = self.pick(["_", scope.number])
        count = self.pick(["2", f"{scope.index} % 3", "random.randint(0, 2)"])
        end = self.pick(["", f"\nif {scope.index} == 1:\n    break"])
        return f"for {name} in range({count}):\n{_inside(self.block(scope, 2) + end)}"

    def early_return(self, scope):
        return f"if {self.fill(CONDITIONS, scope)}:\n    {scope.leave}"

    def guarded(self, scope):
        body = f"{self.block(scope, 2)}\nif {scope.index} == 2:\n    raise ValueError({scope.index})"
        return f"try:\n{_inside(body)}\nexcept ValueError:\n{_inside(self.block(scope, 1))}"

    def helper(self, scope, load=None):
        """A call of a new function, whose names are the caller's in other roles. With `load`, it reads an array."""
        self.helpers += 1
        name = f"helper{self.helpers}"
        kinds = ["method", "static", "function"] if scope.has_self else ["function"]
        kind = "method" if load else self.pick(kinds)
        array, number, index = self.draw(st.permutations(["x", "m", "k", "idx"]))[:3]
        inner = Scope((array,), number, index, f"return {array}", kind == "method", scope.depth)
        start = f"{array} = {self.fill(LOADS, inner)}\n" if load else ""
        body = f"{start}{self.block(inner)}\n{inner.leave}"
        parameters = ["self"] * inner.has_self + [array] * (not load) + [index, f"{number}=0.5"]
        text = f"def {name}({', '.join(parameters)}):\n{_inside(body)}\n\n"
        if kind == "function":
            self.functions.append(text + "\n")
        else:
            self.methods.append(_inside("@staticmethod\n" * (kind == "static") + text))
            name = f"self.{name}"
        if load:
            return f"{load} = {name}({scope.index})"
        return self.fill([f"{{a}} = {name}({{a}}, {{i}})", f"{{a}} = {name}({{b}}, {{i}}, {number}={{k}})"], scope)

    def load(self, array, scope):
        if self.pick([False, False, True]):
            return self.helper(replace(scope, depth=1), load=array)
        return f"{array} = {self.fill(LOADS, scope)}"

    def getitem(self):
        both = Scope(("x", "m"), "k", "idx", self.pick(RETURNS))
        first = replace(both, arrays=("x",), leave=f"m = x; {both.leave}")
        lines = ["k = 1.0", self.load("x", first)]
        if self.pick([False, True]):
            lines.append(self.block(first))
        lines += [self.load("m", first), self.block(both, 6)]
        if self.pick([False, True]):
            lines.append(self.fill(DRAWS, both))
        return "\n".join([*lines, both.leave])

    def changes(self, program):
        read = [options for sign, options in CHANGES.items() if sign in program]
        chosen = [self.pick(options) for options in read if self.pick([False, True])]
        return "\n".join(f"if epoch == {self.pick([2, 1, 3])}:\n    {change}" for change in chosen)


@st.composite
def generated_jobs(draw):
    writer = Writer(draw)
    body = writer.getitem()
    functions, methods = "".join(writer.functions), "".join(writer.methods)
    changes = _inside(writer.changes(functions + methods + body))
    return MODULE.format(rows=ROWS, functions=functions, methods=methods, body=_inside(_inside(body)), changes=changes)
