"""What a name says of a file or a tar member: the one table of extensions, in lower case and without their dot."""

from enum import Flag, auto
from typing import NamedTuple


class Use(Flag):
    """Where an extension counts. The lists differ, as each follows the library that reads such data."""

    FILE = auto()  # a file of a source: its name tells the format of text, and of a file too damaged to show it
    FOLDER = auto()  # a row of a folder of images or audio, which `datasets` and torchvision read
    MEMBER = auto()  # a member of a tar file, as webdataset's decoders read it
    STEM = auto()  # a track of a song, which may be the sound of a video


class Entry(NamedTuple):
    kind: str
    uses: Use
    extensions: str


TABLE = (
    Entry("tar", Use.FILE, "tar tgz"),
    Entry("parquet", Use.FILE, "parquet"),
    Entry("arrow", Use.FILE, "arrow feather"),
    Entry("npy", Use.FILE, "npy"),
    Entry("npz", Use.FILE, "npz"),
    Entry("hdf5", Use.FILE, "h5 hdf5"),
    Entry("csv", Use.FILE, "csv tsv tab psv"),
    Entry("json", Use.FILE | Use.MEMBER, "json"),
    Entry("json", Use.FILE, "jsonl ndjson"),
    Entry("json", Use.MEMBER, "jsn"),
    Entry("integer", Use.MEMBER, "cls cls2 class count index inx id"),
    Entry("text", Use.MEMBER, "txt text transcript"),
    Entry("pickle", Use.MEMBER, "pth pt pyd pkl pickle"),
    Entry("image", Use.FOLDER | Use.MEMBER, "jpg jpeg png ppm pgm pbm webp gif bmp tif tiff"),
    Entry("image", Use.FOLDER, "jpe jfif apng pnm dib avif jp2 j2k jpx jpf tga pcx sgi dds psd"),
    Entry("audio", Use.FILE | Use.FOLDER | Use.MEMBER | Use.STEM, "wav flac mp3 ogg opus m4a"),
    Entry("audio", Use.FOLDER | Use.MEMBER | Use.STEM, "sph"),
    Entry("audio", Use.FOLDER | Use.STEM, "aac aif aiff"),
    Entry("audio", Use.FOLDER, "w64 rf64 oga au caf nist voc wma wv"),
    Entry("audio", Use.STEM, "mp4 webm mkv"),
    # The hint of a column names its feature in place of an extension. "media" may be either.
    Entry("image", Use.MEMBER, "image"),
    Entry("audio", Use.MEMBER | Use.STEM, "audio"),
    Entry("media", Use.MEMBER, "media"),
)


def _kinds(use: Use) -> dict[str, str]:
    return {extension: entry.kind for entry in TABLE if use in entry.uses for extension in entry.extensions.split()}


def _members(kind: str) -> frozenset[str]:
    return frozenset(extension for extension, its_kind in _kinds(Use.MEMBER).items() if its_kind == kind)


FILE_KINDS = _kinds(Use.FILE)  # "h5" is "hdf5"
FOLDER_KINDS = _kinds(Use.FOLDER)  # "jpg" is "image", and "wav" is "audio"
STEMS = frozenset(_kinds(Use.STEM))

# Of tar members, and of the hints of columns.
INTEGERS = _members("integer")
TEXTS = _members("text")
JSONS = _members("json")
PICKLES = _members("pickle")
IMAGES = _members("image")
SOUNDS = _members("audio")
MEDIA = IMAGES | SOUNDS | _members("media")
