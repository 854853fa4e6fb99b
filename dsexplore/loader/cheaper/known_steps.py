"""The objects of libraries that a dataset holds and calls: transforms, feature extractors, tokenizers and scalers."""

import collections
import enum
import pathlib
from typing import Any, Literal

from dsexplore.loader.cheaper.known_functions import FIXED_STEPS
from dsexplore.loader.cheaper.known_identity import Table, home, is_instance, loaded, name_in, within

StepNature = Literal["fixed", "changes", "random", "unknown"]

TRANSFORM_PACKAGES = (
    "torchvision.transforms",
    "torchaudio.transforms",
    "torch.nn",
    "albumentations",
    "kornia",
    "monai",
)
PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
ARRAY_CLASSES: Table = {"numpy": "ndarray generic dtype", "torch": "Tensor dtype device"}

# Transforms hold one another two or three deep. What goes deeper may go round in a circle.
DEEPEST_SETTING = 12

ALBUMENTATIONS: Table = {
    "albumentations": """CenterCrop Crop FromFloat HorizontalFlip InvertImg LongestMaxSize NoOp Normalize Pad
        PadIfNeeded Resize SmallestMaxSize ToFloat ToGray ToRGB Transpose VerticalFlip""",
    "albumentations.pytorch": "ToTensorV2",
}
# The releases in which these steps draw nothing at p=1. Up to 1.3, every step draws to see whether it applies.
ALBUMENTATIONS_RELEASES = ("2.0.5", "2.0.6", "2.0.7", "2.0.8")
# What a fixed step of albumentations holds and its result does not depend on. `params` is written by each call.
ALBUMENTATIONS_UNUSED = ("params", "py_random", "random_generator", "seed", "_key2func")

_PICTURE_MODELS = "Beit Bit CLIP ConvNext DeiT Segformer Siglip ViT"
PROCESSORS: Table = {
    "transformers": "ASTFeatureExtractor Wav2Vec2FeatureExtractor WhisperFeatureExtractor "
    + " ".join(f"{model}ImageProcessor{end}" for model in _PICTURE_MODELS.split() for end in ("", "Fast", "Pil"))
}
SCALERS: Table = {"sklearn.preprocessing": "LabelEncoder MaxAbsScaler MinMaxScaler RobustScaler StandardScaler"}
SIZES: Table = {"transformers.image_utils": "SizeDict"}

TOKENIZING = """__call__ batch_encode_plus convert_ids_to_tokens convert_tokens_to_ids decode encode encode_plus
    tokenize"""


def nature_of_step(step: object, method: str = "__call__") -> StepNature:
    """The nature of calling `step`, or a method of it, with the settings that it has now."""
    kind = type(step)
    if within(home(kind), ("transformers",)) and "_tokenizer" in getattr(step, "__dict__", ()):
        return _nature_of_tokenizer(step, method)
    if name_in(SCALERS, kind) and method in ("transform", "inverse_transform") and holds_settings(step):
        return "fixed" if vars(step).get("copy", True) else "changes"
    if name_in(PROCESSORS, kind) and method in ("__call__", "preprocess") and holds_settings(step):
        return "random" if vars(step).get("dither") else "fixed"
    if method not in ("__call__", "forward"):
        return "unknown"
    if within(home(kind), ("albumentations",)):
        return _nature_in_albumentations(step)
    if name_in(FIXED_STEPS, kind) and holds_settings(step) and not _hooks_every_module():
        return "changes" if vars(step).get("inplace") else "fixed"
    return "unknown"


def holds_settings(value: object) -> bool:
    """Whether `value` is a library's object whose behaviour lies wholly in its type and in `settings_of` it."""
    return _holds_settings(value, DEEPEST_SETTING)


def settings_of(value: object) -> dict[str, Any]:
    """`vars(value)`, less the generators and notes that a fixed step of albumentations holds and does not read."""
    if not _is_fixed_in_albumentations(value):
        return dict(vars(value))
    return {name: each for name, each in vars(value).items() if name not in ALBUMENTATIONS_UNUSED}


def _holds_settings(value: object, depth: int) -> bool:
    kind = type(value)
    is_listed = within(home(kind), TRANSFORM_PACKAGES) or name_in(PROCESSORS, kind) or name_in(SCALERS | SIZES, kind)
    if not is_listed or not hasattr(value, "__dict__"):
        return False
    return all(_is_setting(each, depth - 1) for each in settings_of(value).values())


def _is_setting(value: Any, depth: int) -> bool:
    if depth < 0:
        return False
    if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum | pathlib.PurePath):
        return True
    if type(value) in (dict, collections.OrderedDict):
        # A class as a key only chooses, as in `ToDtype({Image: float32})`. As a value it might be called.
        keys = [key for key in value if not isinstance(key, type)]
        return all(_is_setting(each, depth - 1) for each in [*keys, *value.values()])
    if isinstance(value, list | tuple | set | frozenset):
        return all(_is_setting(each, depth - 1) for each in value)
    return is_instance(value, ARRAY_CLASSES) or _holds_settings(value, depth)


def _hooks_every_module() -> bool:
    names = loaded("torch.nn.modules.module")
    return bool(names.get("_global_forward_hooks") or names.get("_global_forward_pre_hooks"))


def _nature_in_albumentations(step: object) -> StepNature:
    if _is_fixed_in_albumentations(step):
        return "fixed" if holds_settings(step) else "unknown"
    settings = getattr(step, "__dict__", {})
    return "random" if "transforms" not in settings and 0 < settings.get("p", 1) < 1 else "unknown"


def _is_fixed_in_albumentations(step: object) -> bool:
    if not name_in(ALBUMENTATIONS, type(step)):
        return False
    if loaded("albumentations").get("__version__") not in ALBUMENTATIONS_RELEASES:
        return False
    settings = vars(step)
    is_replayed = settings.get("replay_mode") or settings.get("deterministic")
    chooses_size = isinstance(settings.get("max_size"), list | tuple)  # even among one
    chooses_place = "random" in (settings.get("position"), settings.get("pad_position"))
    has_boxes = settings.get("processors")  # their Compose converts boxes and keypoints before its first step
    return settings["p"] >= 1 and not (is_replayed or chooses_size or chooses_place or has_boxes)


def _nature_of_tokenizer(tokenizer: object, method: str) -> StepNature:
    backend = vars(tokenizer)["_tokenizer"]
    if method not in TOKENIZING.split() or type(backend) is not loaded("tokenizers").get("Tokenizer"):
        return "unknown"
    samples = getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None)
    return "random" if samples else "fixed"
