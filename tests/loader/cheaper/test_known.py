"""What is listed about libraries is held against the libraries themselves."""

import ast
import copy
import functools
import importlib
import io
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch

from dsexplore.loader.cheaper import known, known_steps
from dsexplore.loader.cheaper.known import copies, holds_settings, nature_of, nature_of_method, settings_of
from tests.loader.cheaper import calls
from tests.loader.cheaper.calls import contents, generators, inputs, lines, parse, run

pytestmark = pytest.mark.stack

# Names that some supported release of their library lacks.
NOT_IN_EVERY_RELEASE = {"torchaudio.info", "torchvision.io.read_video"}
# By default it opens its file to write.
NEEDS_A_MODE = {"numpy.memmap"}
# What Pillow's decoders note on a picture for their own use.
DECODERS_OWN = {"data", "decodermaxblock", "dispose", "dispose_extent", "ifd", "map", "rawmode", "use_load_libtiff"}


def judge(source):
    call, function = parse(source, inputs())
    return nature_of(function, call)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("module", sorted({module for _, table in known.FUNCTIONS for module in table}))
def test_every_listed_name_is_found_under_its_nature(module):
    try:
        library = importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # torchcodec raises the second without FFmpeg
        pytest.skip(str(error)[:80])
    for nature, table in known.FUNCTIONS:
        for name in table.get(module, "").split():
            if f"{module}.{name}" not in NOT_IN_EVERY_RELEASE | NEEDS_A_MODE:
                assert nature_of(getattr(library, name)) == nature, name


def test_no_method_has_two_natures():
    names = [name for _, table in known.METHODS for name in table]
    assert len(names) == len(set(names))


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for each in value for array in arrays_in(each)]
    if isinstance(value, torch.Tensor):
        return [value.numpy()]
    return [value] if isinstance(value, np.ndarray) else []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("source", "nature"),
    [
        *[(source, "fixed") for source in calls.FIXED],
        *[pytest.param(source, "fixed", marks=pytest.mark.slow) for source in calls.FIXED_AND_SLOW],
        *[(source, "reads") for source in calls.READING],
    ],
)
def test_a_fixed_call_repeats_itself_and_touches_nothing(source, nature, tmp_path, monkeypatch):
    if nature == "reads":
        calls.write_files(tmp_path)
        monkeypatch.chdir(tmp_path)
    names = inputs()
    call, function = parse(source, names)
    assert nature_of(function, call) == nature
    before = generators(function)
    first = run(function, call, names)
    assert contents(first) == contents(run(function, call, names))
    assert contents(names) == contents(inputs())
    assert generators(function) == before

    is_method = source.split(".")[0] in names
    if copies(call.func.attr if is_method else function):
        assert not any(first is each for each in names.values())
        assert not any(np.shares_memory(a, b) for a in arrays_in(first) for b in arrays_in(list(names.values())))


@pytest.mark.parametrize("source", calls.CHANGING)
def test_an_edit_in_place_is_seen(source):
    names = inputs()
    call, function = parse(source, names)
    assert nature_of(function, call) == "changes"
    run(function, call, names)
    assert contents(names) != contents(inputs())


@pytest.mark.parametrize("source", calls.DRAWING)
def test_a_draw_is_seen(source):
    names = inputs()
    call, function = parse(source, names)
    assert nature_of(function, call) == "random"
    before = generators(function)
    run(function, call, names)
    assert generators(function) != before


NATURES = {
    "lookup": """os.path.join(p, q); len(p); pathlib.Path(p); re.compile("a").match(p); {}.get(p); "a.b".split(".")
        "{out}".format(out=p); "a.b".partition("."); "a".replace(p, q); t.item(); collections.OrderedDict().get(p)""",
    "asks": "os.path.exists(p); pathlib.Path().is_file(); sf.info(p)",
    "lists": """os.listdir(p); glob.glob(os.path.join(p, "*.png")); glob.glob(f"{p}/*.png"); pathlib.Path().glob("*")""",
    "reads": """open(p); open(p, "rb"); open(p, encoding=q); gzip.open(p, "rt"); h5py.File(p, "r"); sf.SoundFile(p)
        pathlib.Path().open("rb"); pathlib.Path().read_text(); pd.read_csv(p); cv2.VideoCapture(p)""",
    "fixed": "torch.zeros(*p); torch.Tensor([1]); np.array(a, copy=True); T.Resize(8); T.Normalize(p, q); AT.Resample(p, q)",
    "random": """np.random.default_rng(0); np.random.default_rng(0).integers(3); np.random.RandomState(0).rand()
        random.Random(0).random(); random.SystemRandom().random(); time.time(); datetime.datetime.now(); os.urandom(4)
        uuid.uuid4(); torch.Generator().seed(); T.RandomCrop(8); v2.ColorJitter(); cv2.kmeans(p)""",
    "unknown": """open(p, "w"); open(p, "r+"); open(p, mode); open(*p); open(p, **q); h5py.File(p, "a"); sf.SoundFile(p, "w")
        np.load(p, "r+"); np.memmap(p); sf.read(p, out=a); pathlib.Path().open("a"); pathlib.Path().replace(p)
        pathlib.Path().write_text(p); np.save(p, a); picture.save(p); os.walk(p); pathlib.Path().rglob("*")
        glob.glob(p, recursive=True); glob.glob(p + "/*/a.png"); glob.glob(os.path.join(p, "*", "a.png"))
        glob.glob(str(p / "*" / "a.png")); pathlib.Path().glob("**/a"); hash(p); id(p); print(p); next(p); set(p)
        np.empty(3); torch.empty(3); t.new_empty(3); t.resize_(99); torch.FloatTensor(3); torch.Tensor(p, q)
        torch.Tensor(len(p)); np.divide(a, b, where=mask); np.array(a, copy=False); a.astype("f", copy=False)
        np.nan_to_num(a, False); np.frompyfunc(print, 1, 1)(a); np.vectorize(print)(a); functools.partial(np.exp)(a)
        nn.Linear(2, 2); nn.BatchNorm2d(3)(t); nn.Sequential()(t); T.Compose([])(t); T.Lambda(print)(t)
        T.Normalize(p, q, inplace=True); A.Compose([])(image=a); A.LongestMaxSize([8])(image=a)
        A.PadIfNeeded(position="random")(image=a); A.Resize(8, 8).set_deterministic(True)(image=a)
        A.Compose([A.Resize(8, 8)], bbox_params={"format": "coco"})[0](image=a)
        preprocessing.StandardScaler().fit_transform(a)""",
}


@pytest.mark.parametrize(
    ("source", "nature"), [(each, nature) for nature in NATURES for each in lines(NATURES[nature])]
)
def test_a_call_has_its_nature(source, nature):
    assert judge(source) == nature


def test_a_method_is_known_by_its_name_alone():
    call = ast.parse("x.f()", mode="eval").body
    natures = [nature_of_method(name, call) for name in ("lower", "read", "read_bytes", "div_", "sample", "unlink")]
    assert natures == ["lookup", "fixed", "reads", "changes", "random", "unknown"]


def test_a_patch_does_not_inherit_the_nature_of_its_name(monkeypatch):
    @functools.wraps(np.load)
    def noisy(path): ...

    assert nature_of(np.load) == "reads"
    monkeypatch.setattr(np, "load", noisy)
    assert nature_of(np.load) == "unknown"
    monkeypatch.setattr(PIL.Image.Image, "rotate", functools.wraps(PIL.Image.Image.rotate)(lambda self: None))
    assert nature_of(inputs()["picture"].rotate) == "unknown"


def test_a_users_subclass_is_unknown():
    class Pool(torch.nn.AvgPool2d): ...

    class Labels(dict): ...

    assert [nature_of(Pool), nature_of(Pool(2)), nature_of(Labels().get)] == ["unknown"] * 3
    assert not holds_settings(Pool(2))


def test_a_hook_makes_a_layer_unknown():
    layer = torch.nn.AvgPool2d(2)
    for register in (layer.register_forward_hook, torch.nn.modules.module.register_module_forward_hook):
        with register(lambda *_: None):
            assert nature_of(layer) == "unknown"
        assert nature_of(layer) == "fixed"
    layer.forward = torch.rand_like
    assert nature_of(layer) == "unknown"


def test_settings_that_go_round_in_a_circle_are_not_held():
    layer = torch.nn.Identity()
    layer.notes = [1]
    assert holds_settings(layer)
    layer.notes.append(layer)
    assert not holds_settings(layer)


@pytest.mark.slow
def test_a_tokenizer_is_fixed_unless_it_drops_merges():
    tokenizers = pytest.importorskip("tokenizers")
    transformers = pytest.importorskip("transformers")

    def tokenizer(dropout):
        model = tokenizers.models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=dropout)
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(model))

    plain = tokenizer(None)
    assert [nature_of(plain), nature_of(plain.encode), nature_of(plain.add_tokens)] == ["fixed", "fixed", "unknown"]
    assert nature_of(tokenizer(0.5).encode) == "random"
    assert not holds_settings(plain)


def test_the_settings_of_an_albumentations_step_stay_as_it_is_called():
    albumentations = pytest.importorskip("albumentations")
    step = albumentations.Resize(8, 8)
    before = copy.deepcopy(settings_of(step))
    step(image=inputs()["pixels"])
    assert holds_settings(step)
    assert settings_of(step) == before != settings_of(albumentations.Resize(8, 9))


def test_a_release_of_albumentations_that_was_not_read_is_unknown(monkeypatch):
    step = pytest.importorskip("albumentations").Resize(8, 8)
    monkeypatch.setattr(known_steps, "ALBUMENTATIONS_RELEASES", ())
    assert nature_of(step) == "unknown"


@pytest.mark.parametrize("seed", range(3))
def test_an_albumentations_compose_can_be_cut_after_its_fixed_steps(seed):
    albumentations = pytest.importorskip("albumentations")

    def compose():
        steps = [albumentations.Resize(16, 16), albumentations.RandomCrop(8, 8), albumentations.GaussNoise()]
        return albumentations.Compose(steps, additional_targets={"other": "image"}, strict=True, seed=seed)

    names = inputs()
    data = {"image": names["pixels"], "mask": names["gray"], "other": names["pixels"][::-1]}
    whole, cut = compose(), compose()
    rest = copy.copy(cut)
    rest.transforms = cut.transforms[1:]
    for _ in range(5):
        assert contents(rest(**cut.transforms[0](**data))) == contents(whole(**data))
    assert generators(cut, *cut) == generators(whole, *whole)


@pytest.mark.parametrize("extension", ["JPEG", "PNG", "TIFF", "GIF", "WEBP"])
def test_what_a_picture_file_tells_beyond_its_pixels_is_listed(extension):
    file = io.BytesIO()
    inputs()["picture"].save(file, extension)
    opened = PIL.Image.open(file)
    plain = opened.copy()
    beyond = {name for name in dir(opened) if not hasattr(plain, name) and not name.startswith(("_", "load"))}
    assert beyond - DECODERS_OWN <= known.FILE_PICTURE_NAMES


@pytest.mark.slow
def test_judging_imports_nothing():
    script = """
import sys, librosa
from dsexplore.loader.cheaper.known import nature_of, holds_settings
before = set(sys.modules)
assert nature_of(lambda: 0) == "unknown" and nature_of(open) == "reads" and not holds_settings(object())
assert set(sys.modules) == before, set(sys.modules) - before
"""
    pytest.importorskip("librosa")
    subprocess.run([sys.executable, "-c", script], check=True)
