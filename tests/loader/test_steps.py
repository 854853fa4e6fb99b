"""The steps of a sample, and decoding more than is used."""

import io
import os
import pickle
import re
import subprocess
import sys
import textwrap

import datasets
import numpy as np
import pytest
import soundfile
from PIL import Image, ImageFilter
from torch.utils.data import ConcatDataset, DataLoader, Subset

import dsexplore as dx
from dsexplore.loader.profiling import shapes
from dsexplore.loader.profiling.places import Places
from dsexplore.loader.profiling.timed import name_of
from dsexplore.loader.profiling.walkthrough import PUT_OFF, Walkthrough
from dsexplore.loader.profiling.waste import picture_waste, sound_waste
from dsexplore.measure.runner import Runner
from tests.loader import stepped
from tests.support import alone, codes, finding, slow, stack


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return stepped.write_photos(tmp_path_factory.mktemp("photos"), (1200, 900))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return stepped.write_clips(tmp_path_factory.mktemp("clips"))


def followed(dataset):
    places = Places(dataset, None)
    seen = Walkthrough(places)
    batches = iter(DataLoader(dataset, 2))
    next(batches)
    tracer = sys.gettrace()
    batch = seen.follow(batches)
    sys.settrace(tracer)
    assert not seen.failure
    return places, seen, batch


def waste_of_pictures(dataset, decoding_share=0.5, costly=None):
    places, seen, batch = followed(dataset)
    shares = {place: 0.8 for place in seen.order if place.name == costly}
    return picture_waste(places, seen, batch, shares, decoding_share)


def printed_code(found):
    return textwrap.dedent(found.fix[found.fix.index("\n    ") :])


@alone
@slow
def test_each_line_and_transform_has_its_own_time():
    parts = [stepped.Lines(), stepped.Lines()]
    profile = dx.profile_loader(DataLoader(Subset(ConcatDataset(parts), range(0, 128, 2)), 2, True), batches=3)
    calls = [part.calls for part in parts]
    steps = profile.steps
    assert list(zip(steps["step"], steps["gives"], strict=True)) == [
        ("time.sleep(0.02)", ""),
        ('return np.ones((rows, 4), "f4")', "float32 8×4"),
        ("first = self.read(8)", "float32 8×4"),
        ("both = np.concatenate([first, self.read(2)])", "float32 10×4"),
        ("self.calls += 1", ""),
        ("Wait", "float32 10×4"),
        ("Wait", "float32 10×4"),
        ("sometimes", "float32 10×4"),
        ("Halve", "float32 5×4"),
        ("Tanh", "float32 5×4"),
        ("return self.transform(torch.from_numpy(both)), index", "float32 5×4"),
        ("collating", "float32 2×5×4, int64 2"),
        ("the loader's own work", ""),
    ]
    assert steps["where"][5:10].tolist() == [f"transform{at}" for at in ("[0]", "[1][0]", "[1][1]", "[2][0]", "[2][1]")]
    assert steps["where"][0] == f"stepped.py, line {stepped.Lines.read.__code__.co_firstlineno + 2}, in read"
    assert steps["share"][[0, 5, 8]].tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.12)
    kinds = dict(zip(steps["step"], steps["kind"], strict=True))
    assert [kinds[name] for name in ("Tanh", "sometimes", "self.calls += 1")] == ["fixed", "random", "unknown"]
    assert steps["share"].sum() == pytest.approx(1) and steps["seconds"].sum() >= 0.07
    assert 2 * steps["seconds"].sum() == pytest.approx(sum(profile.stages.values()))
    assert [part.calls for part in parts] == calls
    labels = " ".join(text.get_text() for text in profile.plot().axes[-1].texts)
    assert all("Halve" in shown for shown in (str(profile), profile._repr_html_(), labels))


def test_decoding_that_is_put_off_is_a_step_of_its_own(photos):
    _, seen, _ = followed(stepped.Wrapper(stepped.Photos(photos, stepped.shrink)))
    names = [name_of(place) for place in seen.order]
    assert names[0].startswith("picture = Image.open") and names[1] == PUT_OFF and "resize" in names[2]
    assert [seen.gives[place] for place in seen.order][1:3] == ["RGB picture 1200×900", "RGB picture 128×96"]
    assert names[-1] == "return self.base[index]"


def test_a_failure_in_following_stays_out_of_the_users_code(photos, monkeypatch):
    monkeypatch.setattr(shapes, "_described", lambda _: 1 / 0)
    dataset = stepped.Photos(photos, stepped.shrink)
    seen = Walkthrough(Places(dataset, None))
    assert seen.follow(iter(dataset)).shape == (96, 128, 3) and "ZeroDivisionError" in seen.failure


@alone
@slow
@stack
def test_a_plain_profile_of_an_image_folder(photos):
    vision = pytest.importorskip("torchvision")
    t = vision.transforms
    transform = t.Compose([t.Resize(128), t.RandomCrop(112), t.RandomHorizontalFlip(), t.PILToTensor()])
    profile = dx.profile_loader(DataLoader(vision.datasets.ImageFolder(photos, transform), 2))
    assert "86 times as many pixels" in finding(profile, "decode-waste").message
    steps = profile.steps.set_index("step")
    assert steps["gives"][:3].to_dict() == {
        "default_loader": "RGB picture 1200×900",
        "Resize": "RGB picture 170×128",
        "RandomCrop": "RGB picture 112×112",
    }
    assert steps["kind"][:5].tolist() == ["fixed", "fixed", "random", "random", "fixed"]
    assert {"default_loader", "Resize.forward"} <= set(profile.hotspots["function"][:3])


@stack
def test_the_transforms_of_libraries(photos):
    albumentations = pytest.importorskip("albumentations")
    v2 = pytest.importorskip("torchvision.transforms.v2")
    choice = albumentations.OneOf([albumentations.Blur(), albumentations.Sharpen()], p=1)
    augment = albumentations.Compose([albumentations.RandomCrop(64, 64), choice])

    def use(picture):
        pixels = augment(image=np.array(picture))["image"]
        return v2.Compose([v2.ToImage(), v2.RandomApply([v2.Grayscale(3)])])(
            pixels
        ).numpy()  # made anew for each sample

    _, seen, _ = followed(stepped.Photos(photos, use))
    assert [(place.name, place.where) for place in seen.order if place.name][1:] == [
        ("RandomCrop", "augment[0]"),
        ("OneOf(Blur, Sharpen)", "augment[1]"),
        ("ToImage", ""),
        ("RandomApply(Grayscale)", ""),
    ]


@stack
def test_an_image_column_with_a_transform(photos):
    def prepare(batch):
        return {"pixels": [np.array(picture.resize((128, 96))) for picture in batch["image"]]}

    stored = [path.read_bytes() for path in photos.glob("*/*.jpg")]
    rows = datasets.Dataset.from_dict({"image": stored}).cast_column("image", datasets.Image())
    _, seen, _ = followed(rows.with_transform(prepare))
    assert [name_of(place)[:22] for place in seen.order] == [
        "decoding Image columns",
        'return {"pixels": [np.',
        "Dataset.__getitem__",
    ]
    names = {"Image": Image, "io": io}
    exec(printed_code(waste_of_pictures(rows.with_transform(prepare)).finding()), names)
    assert names["load"](rows.cast_column("image", datasets.Image(decode=False))[0]["image"]).size == (150, 113)


def test_a_jpeg_that_is_shrunk_gets_a_draft(photos):
    dataset = stepped.Photos(photos, stepped.shrink)
    found = waste_of_pictures(dataset).finding()
    assert "88 times as many pixels as it uses: pictures such as 1200×900, for 128×96" in found.message
    names = {"Image": Image}
    exec(printed_code(found), names)
    assert "dx.tune" in found.fix and names["load"](dataset.paths[0]).size == (150, 113)

    def drafted(picture):
        picture.draft("RGB", (96, 96))
        return stepped.shrink(picture)

    assert waste_of_pictures(stepped.Photos(photos, drafted)) is None
    assert waste_of_pictures(dataset, decoding_share=0.1) is None
    assert waste_of_pictures(stepped.Photos(photos, stepped.Compose([stepped.shrink])), 0.1, costly="shrink")


def test_a_costly_step_before_a_crop(photos):
    def blur(picture):
        return picture.filter(ImageFilter.BoxBlur(1))

    def waste(*steps):
        return waste_of_pictures(stepped.Photos(photos, stepped.Compose(list(steps))), 0.1, costly="blur")

    found = waste(blur, stepped.corner).finding()
    fix = found.fix
    assert found.message.endswith("blur works on the whole picture, and takes 80%.")
    assert "put corner before blur" in fix and "draft" not in fix and waste(stepped.corner, blur) is None


@pytest.mark.parametrize("use", [stepped.tiles, stepped.histogram, np.asarray])
def test_a_picture_that_is_used_whole(photos, use):
    assert waste_of_pictures(stepped.Photos(photos, use)) is None


@pytest.mark.parametrize("use", [stepped.one_second, stepped.loudness_of_a_second])
def test_a_second_of_a_long_clip(clips, use):
    dataset = stepped.Clips(clips, use)
    _, seen, _ = followed(dataset)
    found = sound_waste(seen, 0.5).finding()
    assert "30 times as much sound as it uses: 30.0 s a clip, for a piece of 1.0 s (stepped.py" in found.message
    names = {"soundfile": soundfile, "path": dataset.paths[0], "start": 12_345, "length": stepped.RATE}
    exec(printed_code(found), names)
    assert np.array_equal(names["piece"], soundfile.read(dataset.paths[0])[0][12_345:][: stepped.RATE])
    assert "dx.tune" in found.fix and "dx.tune" not in sound_waste(seen, 0.5).finding(is_stream=True).fix
    assert sound_waste(seen, 0.1) is None


@pytest.mark.parametrize("use", [stepped.loudness, stepped.loudness_over_floor, stepped.in_pieces, stepped.most_of_it])
def test_a_clip_that_is_used_whole(clips, use):
    _, seen, _ = followed(stepped.Clips(clips, use))
    assert len(seen.cuts.clips) == 2 and sound_waste(seen, 0.9) is None


@slow
def test_only_a_loader_that_is_slow_over_media_is_broken_down_unasked(clips, tmp_path, monkeypatch):
    runs = []
    run = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments, **options: runs.append(1) or run(*arguments, **options))
    tiny = stepped.Photos(stepped.write_photos(tmp_path, (16, 16)), np.asarray)
    assert "profile.steps" in str(dx.profile_loader(DataLoader(tiny, 2))) and not runs

    profile = dx.profile_loader(DataLoader(stepped.Clips(clips, stepped.one_second), 4), batches=4)
    assert not runs
    assert codes(pickle.loads(pickle.dumps(profile))) == codes(profile) == ["decode-waste"]
    assert "soundfile.read(random.choice" in profile._repr_html_() and runs == [1]


@slow
def test_a_class_from_a_notebook_cell(clips):
    cell = f"""
        import glob, random, soundfile, torch, dsexplore as dx

        class Seconds:
            paths = glob.glob({str(clips / "*.flac")!r})

            def __len__(self):
                return 64

            def __getitem__(self, index):
                audio, rate = soundfile.read(
                    self.paths[index % 3]
                )
                start = random.randrange(len(audio) - rate)
                return audio[start : start + rate]

        print(dx.profile_loader(torch.utils.data.DataLoader(Seconds(), 4), batches=4))
    """
    script = "import IPython, sys; IPython.InteractiveShell.instance().run_cell(sys.argv[1], store_history=True)"
    command = [sys.executable, "-c", script, textwrap.dedent(cell).strip()]
    environment = {**os.environ, "IPYTHONDIR": str(clips / "ipython"), "PYTHONUTF8": "1"}
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, env=environment).stdout
    assert "for a piece of 1.0 s (cell [1], line 14" in shown
    assert re.search(r"soundfile.read\(self.paths\[index % 3\]\) +fixed +cell \[1\], line 10 +float64 480000", shown)


@slow
def test_a_profile_needs_no_torch():
    script = "import sys, dsexplore as dx; assert len(dx.profile_loader([1, 2]).steps) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loader_that_cannot_be_copied_is_not_checked(clips):
    dataset = stepped.Clips(clips, stepped.one_second)
    dataset.running = (each for each in range(3))
    profile = dx.profile_loader(DataLoader(dataset, 4), batches=3)
    assert codes(profile) == ["not-checked"] and "cannot be sent" in finding(profile, "not-checked").fix
