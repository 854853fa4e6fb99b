"""Every dataset that cheaper samples are tried on.

`build(folder)` writes its files into an existing folder. Two builds in two folders give the same samples under the same
seeds of `random`, NumPy and torch. A dataset may hold a generator or change as it is read, so build one for each side.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch.utils.data import Dataset

from tests.loader.cheaper import jobs_arrays as arrays
from tests.loader.cheaper import jobs_labels as labels
from tests.loader.cheaper import jobs_pictures as pictures
from tests.loader.cheaper import jobs_sound as sound
from tests.loader.cheaper import jobs_traps as traps

TRAP_EPOCHS = 8  # the latest change of any trap comes in epoch 6, counted from 0


@dataclass(frozen=True)
class Job:
    build: Callable[[Path], Dataset]
    needs: tuple[str, ...] = ()
    collate: Callable | None = None
    pays: bool = True


@dataclass(frozen=True)
class Trap:
    """A dataset on which a careless store gives a wrong batch.

    `between_epochs(dataset, epoch)` is called before every epoch, with the user's own object. `effects(dataset)` gives
    what reading has done beside the samples. A trap that is not `repeatable` never gives a sample twice, whatever the
    seeds. Some traps change this process's globals, so run one side to its end before building the other.
    """

    build: Callable[[Path], Dataset]
    between_epochs: Callable[[Dataset, int], None] | None = None
    effects: Callable[[Dataset], object] | None = None
    repeatable: bool = True


def _later(module, name):
    """A builder whose module is imported when it is called, as its libraries may be absent or slow to import."""
    return lambda folder: getattr(importlib.import_module(f"{__package__}.jobs_{module}"), name)(folder)


_VISION = ("torchvision",)
_OPENCV = ("cv2", "albumentations")

JOBS: dict[str, Job] = {
    "validation": Job(pictures.validation),
    "own_compose": Job(pictures.own_compose),
    "inherited": Job(pictures.inherited),
    "two_views": Job(pictures.two_views),
    "catalogue": Job(pictures.catalogue),
    "concatenated": Job(pictures.concatenated),
    "concatenated_kinds": Job(pictures.concatenated_kinds),
    "fallback": Job(pictures.fallback),
    "super_resolution": Job(pictures.super_resolution),
    "unpaired": Job(pictures.unpaired),
    "side_by_side": Job(pictures.side_by_side),
    "video_frames": Job(pictures.video_frames),
    "unet_pairs": Job(labels.unet_pairs),
    "dict_transforms": Job(labels.dict_transforms),
    "joint_crop": Job(labels.joint_crop),
    "xml_boxes": Job(labels.xml_boxes, collate=labels.detection_collate),
    "json_instances": Job(labels.json_instances, collate=labels.detection_collate),
    "mel_masks": Job(sound.mel_masks),
    "utterances": Job(sound.utterances, collate=sound.pad_collate),
    "random_second": Job(sound.random_second),
    "stems": Job(sound.stems),
    "noise_mixing": Job(sound.noise_mixing),
    "npy_volumes": Job(arrays.npy_volumes),
    "h5_volumes": Job(arrays.h5_volumes),
    "tiny_pictures": Job(arrays.tiny_pictures, pays=False),
    "table_of_arrays": Job(arrays.table_of_arrays),
    "table_of_tensors": Job(arrays.table_of_tensors),
    "table_cast_by_row": Job(arrays.table_cast_by_row),
    "split_tensors": Job(arrays.split_tensors),
    "hub_with_transform": Job(_later("hub", "with_transform")),
    "hub_with_format": Job(_later("hub", "with_format")),
    "hub_wrapped": Job(_later("hub", "wrapped")),
    "hub_audio_transform": Job(_later("hub", "audio_transform"), ("torchcodec",)),
    "hub_wrapped_audio": Job(_later("hub", "wrapped_audio"), ("torchcodec",)),
    "image_folder": Job(_later("torchvision", "image_folder"), _VISION),
    "image_folder_validation": Job(_later("torchvision", "image_folder_validation"), _VISION),
    "image_folder_v2": Job(_later("torchvision", "image_folder_v2"), _VISION),
    "simclr": Job(_later("torchvision", "simclr"), _VISION),
    "split_then_transform": Job(_later("torchvision", "split_then_transform"), _VISION),
    "folder_with_names": Job(_later("torchvision", "folder_with_names"), _VISION),
    "functional_pairs": Job(_later("torchvision", "functional_pairs"), _VISION),
    "v2_boxes": Job(_later("torchvision", "v2_boxes"), _VISION, labels.detection_collate),
    "sequential": Job(_later("torchvision", "sequential"), _VISION),
    "opencv_classification": Job(_later("opencv", "classification"), _OPENCV),
    "run_length_masks": Job(_later("opencv", "run_length_masks"), _OPENCV),
    "mosaic": Job(_later("opencv", "mosaic"), _OPENCV),
}

TRAPS: dict[str, Trap] = {
    kind.__name__: Trap(kind, getattr(kind, "before_epoch", None), getattr(kind, "effects", None), kind.repeatable)
    for kind in traps.Base.__subclasses__()
}
