"""Calls into libraries as datasets write them, and a way to make them on real inputs."""

import ast
import random

import numpy as np
import PIL.Image
import pytest
import soundfile
import torch

MODULES = {
    "np": "numpy",
    "pd": "pandas",
    "sf": "soundfile",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "T": "torchvision.transforms",
    "TF": "torchvision.transforms.functional",
    "v2": "torchvision.transforms.v2",
    "TF2": "torchvision.transforms.v2.functional",
    "A": "albumentations",
    "AP": "albumentations.pytorch",
    "AT": "torchaudio.transforms",
    "AF": "torchaudio.functional",
    "kaldi": "torchaudio.compliance.kaldi",
    "ndimage": "scipy.ndimage",
    "signal": "scipy.signal",
    "special": "scipy.special",
    "wavfile": "scipy.io.wavfile",
    "preprocessing": "sklearn.preprocessing",
    **{name: f"PIL.{name}" for name in ("Image", "ImageOps", "ImageFilter", "ImageEnhance", "ImageDraw")},
}


class Names(dict):
    """Variables, and for any other name the module that goes by it. A test skips where that is not installed."""

    def __missing__(self, name):
        if name in __builtins__:
            raise KeyError(name)
        return pytest.importorskip(MODULES.get(name, name))


def inputs():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (24, 32, 3), dtype=np.uint8)
    sound = rng.uniform(-1, 1, 4096).astype(np.float32)
    return Names(
        pixels=pixels,
        picture=PIL.Image.fromarray(pixels.copy()),
        gray=pixels[..., 0].copy(),
        mask=pixels[..., 1] > 127,
        a=rng.random((8, 8), dtype=np.float32),
        b=rng.random((8, 8), dtype=np.float32),
        sound=sound,
        wave=torch.tensor(sound)[None],
        t=torch.tensor(rng.random((3, 24, 32), dtype=np.float32)),
        rows=[3, 1, 2],
    )


def write_files(folder):
    values = inputs()
    values["picture"].save(folder / "a.png")
    soundfile.write(folder / "a.wav", values["sound"], 8000)
    np.save(folder / "a.npy", values["a"])
    np.savetxt(folder / "a.txt", values["a"])
    torch.save(values["t"], folder / "a.pt")


def parse(source, names):
    """The outermost call in `source`, and the live object that it calls."""
    call = ast.parse(source, mode="eval").body
    return call, eval(ast.unparse(call.func), {}, names)


def run(function, call, names):
    """Calls the very object that was judged, with the arguments of `call`."""
    again = ast.Call(ast.Name("judged"), call.args, call.keywords)
    return eval(ast.unparse(again), {"judged": function}, Names(names, judged=function))


def contents(value):
    """What can be compared with `==`, bit for bit."""
    if isinstance(value, PIL.Image.Image):
        return value.mode, value.size, value.tobytes()
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        array = value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
        return str(array.dtype), array.shape, array.tobytes()
    if hasattr(value, "items"):
        return {key: contents(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [contents(each) for each in value]
    return value


def generators(*holders):
    """The states of the global generators, and of those that albumentations gave to `holders`."""
    own = [
        (each.py_random.getstate(), each.random_generator.bit_generator.state)
        for each in holders
        if hasattr(each, "py_random")
    ]
    return contents([random.getstate(), np.random.get_state(), torch.get_rng_state(), own])


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


FIXED = lines("""
    np.array(a); np.asarray(a); np.append(a, []); np.clip(a, 0, 1); np.concatenate([a]); np.stack([a]); np.hstack([a])
    np.vstack([a]); np.dstack([a]); np.column_stack([a]); np.copy(a); np.delete(a, []); np.insert(a, [], []); np.pad(a, 0)
    np.roll(a, 0); np.tile(a, 1); np.repeat(a, 1, 0); np.take(a, 0, 0); np.sort(a); np.median(a); np.percentile(a, 50)
    np.sum(a, ()); np.mean(a, ()); np.cumsum(a); np.where(True, a, b); np.unique(a); np.dot(a, b); np.positive(a); np.conj(a)
    np.nan_to_num(a); np.partition(a, 2); np.round(a); np.flip(a); np.transpose(a); np.fft.fftshift(a); np.fft.rfft(sound)
    np.linalg.svd(a); np.einsum("ij->ji", a); np.float32(a); np.zeros_like(a); special.expit(a); copy.deepcopy(a)
    a.astype(np.float32); a.copy(); a.repeat(1, 0); a.mean(()); a.cumsum(); a.clip(0, 0.5); a.flatten(); a.round(1)
    torch.tensor(a); torch.from_numpy(a); torch.as_tensor(a); torch.FloatTensor(a); torch.LongTensor(rows); torch.cat([t])
    torch.stack([t]); torch.roll(t, 0); torch.flip(t, []); torch.clamp(t, -9); torch.abs(t); torch.sum(t, 0); torch.sort(t)
    torch.stft(wave, 64, window=torch.hann_window(64), return_complex=True); torch.where(t > 0, t, t); torch.fft.rfft(wave)
    t.clone(); t.float(); t.contiguous(); t.repeat(1, 1, 1); t.clamp(-9); t.permute(1, 2, 0); t.numpy(); t.mul(2)
    F.interpolate(t[None], (24, 32)); F.interpolate(t[None], scale_factor=1); F.pad(t, (0, 0)); F.relu(t); F.normalize(t)
    nn.Identity()(t); nn.Flatten()(t); nn.AvgPool2d(2)(t); nn.Upsample(scale_factor=2)(t); nn.ReflectionPad2d(1)(t)
    picture.convert("RGB"); picture.copy(); picture.crop(); picture.rotate(0); picture.resize((8, 8)); picture.quantize(4)
    picture.filter(ImageFilter.GaussianBlur(1)); picture.transpose(0); Image.fromarray(gray); Image.blend(picture, picture, 0.5)
    ImageOps.autocontrast(picture); ImageOps.fit(picture, (8, 8)); ImageOps.exif_transpose(picture); ImageOps.equalize(picture)
    ndimage.zoom(a, 1); ndimage.rotate(a, 0); ndimage.gaussian_filter(a, 0); ndimage.distance_transform_edt(mask)
    ndimage.label(mask); ndimage.binary_fill_holes(mask); ndimage.median_filter(a, 3); ndimage.shift(a, 1)
    signal.resample_poly(sound, 1, 1); signal.resample(sound, 99); signal.stft(sound); signal.detrend(sound); signal.hilbert(sound)
    signal.lfilter([1, -0.9], [1], sound); soxr.resample(sound, 8000, 4000)
    preprocessing.StandardScaler().fit(b).transform(a); preprocessing.MinMaxScaler().fit(b).transform(a)
    cv2.resize(pixels, (32, 24)); cv2.resize(pixels, (8, 8), cv2.INTER_AREA); cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    cv2.GaussianBlur(pixels, (1, 1), 0); cv2.blur(pixels, (1, 1)); cv2.copyMakeBorder(pixels, 0, 0, 0, 0, 0); cv2.flip(pixels, 1)
    cv2.medianBlur(pixels, 1); cv2.merge([gray]); cv2.erode(gray, None); cv2.dilate(gray, None); cv2.Canny(gray, 50, 99)
    cv2.normalize(a, None, 0, 9, cv2.NORM_MINMAX); cv2.threshold(gray, 9, 255, 0); cv2.findContours(gray, 0, 1); cv2.equalizeHist(gray)
    cv2.warpAffine(pixels, np.eye(2, 3), (32, 24)); cv2.filter2D(gray, -1, a); cv2.imencode(".jpg", pixels); cv2.split(pixels)
    TF.to_tensor(picture); TF.to_tensor(a); TF.resize(picture, 8); TF.normalize(t, 0.5, 2); TF.adjust_hue(picture, 0.1)
    TF.gaussian_blur(t, 3, 1.0); TF.rotate(t, 9); TF.erase(t, 0, 0, 2, 2, torch.zeros(1)); TF.to_pil_image(t); TF.adjust_gamma(t, 2)
    TF2.to_image(picture); TF2.resize(t, [8]); TF2.normalize(t, [0.5], [2]); TF2.to_dtype(t, torch.uint8, scale=True)
    TF2.adjust_hue(t, 0.1); TF2.adjust_contrast(t, 2); TF2.adjust_sharpness(t, 2); TF2.autocontrast(t); TF2.posterize(t, 2)
    T.Resize(8)(picture); T.CenterCrop(8)(picture); T.Pad(2)(picture); T.Grayscale()(picture); T.ToTensor()(picture)
    T.PILToTensor()(picture); T.ConvertImageDtype(torch.uint8)(t); T.Normalize(0.5, 2)(t); T.ToPILImage()(t); T.FiveCrop(8)(t)
    v2.Resize(8)(picture); v2.CenterCrop(8)(t); v2.Pad(2)(t); v2.Grayscale()(t); v2.ToImage()(picture); v2.RGB()(t)
    v2.ToDtype(torch.uint8, scale=True)(t); v2.ToDtype({torchvision.tv_tensors.Mask: torch.int64, "others": None})(t)
    v2.Normalize([0.5], [2])(t); v2.ToPILImage()(t); v2.TenCrop(8)(t); v2.ToPureTensor()(t); v2.PILToTensor()(picture)
    torchvision.models.ResNet18_Weights.DEFAULT.transforms()(picture)
    A.Resize(8, 8)(image=pixels, mask=gray); A.CenterCrop(8, 8)(image=pixels); A.Crop(0, 0, 8, 8)(image=pixels)
    A.LongestMaxSize(16)(image=pixels); A.SmallestMaxSize(16)(image=pixels); A.PadIfNeeded(40, 40)(image=pixels, mask=gray)
    A.Pad(2)(image=pixels); A.Normalize()(image=pixels); A.Normalize()(image=pixels.astype("f")); A.ToFloat()(image=pixels)
    A.Normalize(normalization="image")(image=a); A.Normalize(normalization="min_max")(image=a); A.Normalize(0.5, 0.5)(image=a)
    A.Normalize(normalization="image_per_channel")(image=a); A.Normalize(normalization="min_max_per_channel")(image=a)
    A.FromFloat()(image=a); A.HorizontalFlip(p=1)(image=pixels); A.VerticalFlip(p=1)(image=a); A.Transpose(p=1)(image=pixels)
    A.InvertImg(p=1)(image=pixels); A.InvertImg(p=1)(image=a); A.ToGray(p=1)(image=pixels); A.ToRGB()(image=gray)
    A.NoOp(p=1)(image=pixels); AP.ToTensorV2()(image=pixels, mask=gray)
    AT.Resample(8000, 4000)(wave); AT.Spectrogram()(wave); AT.MelSpectrogram(n_mels=16)(wave); AT.AmplitudeToDB(top_db=80)(t)
    AT.MFCC(n_mfcc=8, melkwargs={"n_mels": 16})(wave); AT.ComputeDeltas()(t); AT.MuLawEncoding()(wave); AT.Vol(2)(wave)
    AT.Fade(9, 9)(wave); AT.Preemphasis()(wave); AT.Speed(8000, 2)(wave); AT.SlidingWindowCmn()(t); AF.resample(wave, 2, 1)
    AF.gain(wave); AF.preemphasis(wave); kaldi.fbank(wave); kaldi.fbank(wave, dither=0.0); kaldi.mfcc(wave); kaldi.spectrogram(wave)
    skimage.transform.resize(pixels, (8, 8)); skimage.color.rgb2lab(pixels); skimage.filters.gaussian(a); skimage.img_as_float(a)
    skimage.exposure.equalize_adapthist(a); skimage.measure.label(mask); skimage.morphology.skeletonize(mask)
    skimage.morphology.remove_small_objects(mask); skimage.exposure.rescale_intensity(a); einops.rearrange(t, "c h w -> h w c")
""")

# These take seconds to import or to compile.
FIXED_AND_SLOW = lines("""
    librosa.resample(sound, orig_sr=8000, target_sr=4000); librosa.stft(sound); librosa.feature.melspectrogram(y=sound)
    librosa.power_to_db(a, ref=np.max); librosa.amplitude_to_db(a); librosa.feature.mfcc(y=sound); librosa.util.normalize(sound)
    librosa.util.fix_length(sound, size=99); librosa.effects.trim(sound); librosa.effects.preemphasis(sound)
    transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000, padding="longest")
    transformers.Wav2Vec2FeatureExtractor()(sound, sampling_rate=16000); transformers.ViTImageProcessor()(picture)
    transformers.CLIPImageProcessor().preprocess(pixels); transformers.SegformerImageProcessor()(picture, gray)
""")

READING = lines("""
    Image.open("a.png"); np.load("a.npy"); np.load("a.npy", mmap_mode="r"); np.loadtxt("a.txt"); np.fromfile("a.npy", np.uint8)
    np.memmap("a.npy", mode="r"); torch.load("a.pt"); sf.read("a.wav"); wavfile.read("a.wav"); cv2.imread("a.png", rows[1])
    torchvision.io.decode_image("a.png", mode="RGB"); torchvision.datasets.folder.default_loader("a.png")
    skimage.io.imread("a.png"); imageio.v3.imread("a.png", mode="L")
""")

CHANGING = lines("""
    np.clip(a, 0, 0.5, a); np.clip(a, 0, 0.5, out=a); np.add(a, b, a); np.exp(a, out=b); np.add(*[a, b, a]); np.dot(a, a, b)
    np.concatenate([a], 0, b); np.exp(a, **{"out": b}); np.copyto(a, b); np.median(a, overwrite_input=True)
    a.clip(0, 0.5, a); a.round(1, a); a.clip(0, 0.5, **{"out": a}); a.sort(); a.fill(0); a.resize(4, 4, refcheck=False); a.partition(3)
    rows.sort(); rows.append(1); rows.pop(); t.add_(1); t.clamp_(0, 0.5); t.unsqueeze_(0); t.zero_(); torch.exp(t, out=t)
    F.relu(t.sub_(0.5), True); F.relu(t.sub_(0.5), inplace=True); ndimage.gaussian_filter(a, 1, output=b); ndimage.shift(a, 1, b)
    picture.thumbnail((8, 8)); picture.paste(0, (0, 0, 4, 4)); picture.putalpha(9)
    cv2.normalize(a, a, 0, 9, cv2.NORM_MINMAX); cv2.flip(a, 1, b); cv2.flip(a, 1, dst=b); cv2.circle(gray, (4, 4), 3, 0)
    TF.normalize(t, 0.5, 2, True); T.Normalize(0.5, 2, inplace=True)(t); v2.Normalize([0.5], [2], True)(t)
    preprocessing.StandardScaler(copy=False).fit(b).transform(a)
""")

DRAWING = lines("""
    random.random(); random.choice(rows); random.shuffle(rows); np.random.rand(2); np.random.choice(3); torch.rand(2); torch.randperm(9)
    t.uniform_(); t.normal_(); t.bernoulli(); F.dropout(t); nn.Dropout()(t); pd.Series(rows).sample()
    T.RandomCrop(8)(t); T.RandomCrop.get_params(t, (8, 8)); T.GaussianBlur(3, 1.0)(t); T.ColorJitter(0.1)(t)
    v2.RandomHorizontalFlip(p=1)(t); v2.GaussianBlur(3, 1.0)(t); A.Resize(8, 8, p=0.9)(image=pixels); A.RandomCrop(8, 8)(image=pixels)
    AT.TimeMasking(4)(t); kaldi.fbank(wave, dither=1.0)
""")
