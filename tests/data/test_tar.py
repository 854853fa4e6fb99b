import gzip
import io
import pickle
import random
import tarfile

import numpy as np
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import dsexplore as dx
from dsexplore.data.formats.tar_walk import walk
from tests.fuzz.damage import with_tar_checksums
from tests.support import codes, finding, slow, stack, write_tar

parts = st.text("aB1._é ", min_size=1, max_size=70).filter(lambda part: not part.startswith("._"))
names = st.lists(parts, min_size=1, max_size=3).map("/".join)


@slow
@stack
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(names, st.binary(max_size=700)), max_size=8, unique_by=lambda member: member[0].lower()),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
)
def test_samples_are_those_of_webdataset(tmp_path_factory, members, dialect):
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", members, format=dialect)
    samples = webdataset.WebDataset([str(path)], shardshuffle=False, empty_check=False)
    expected = [{k: v for k, v in each.items() if k not in ("__url__", "__local_path__")} for each in samples]
    data = dx.open(path)
    assert [data[index] for index in range(len(expected))] == list(data) == expected
    assert len(dx.open(path)) == len(expected)


@stack
@pytest.mark.parametrize("seed", range(40))
def test_samples_are_grouped_as_in_webdataset_or_the_check_says_otherwise(tmp_path, seed):
    chance = random.Random(seed)
    names = []
    for _ in range(5):
        folder = chance.choice(["", "./", "d/", "v1.0/", "__meta__/", "d/__x__/"])
        stem = chance.choice(["a", "b", "_c", "a.b", "a", "b", "._a", ".h"])
        names += [folder + stem + end for end in chance.sample([".cls", ".TXT", ".left.jpg", ""], chance.randint(1, 3))]
    path = write_tar(tmp_path / "a.tar", {name: name.encode() for name in names})
    samples = webdataset.WebDataset([str(path)], shardshuffle=False, empty_check=False)
    expected = [{k: v for k, v in each.items() if k not in ("__url__", "__local_path__")} for each in samples]
    data = dx.open(path)
    assert (list(data) != expected) == ("macos-members" in codes(dx.check(path)))
    assert [data[index] for index in range(len(data))] == list(data)


def test_a_ustar_prefix_joined_archives_and_macos_litter(tmp_path):
    deep = "d" * 90 + "/" + "e" * 90
    members = {f"{deep}.cls": b"1", f"{'d' * 90}/._e.txt": b"junk", f"{deep}.TXT": b"x", "d/.DS_Store": b"junk"}
    one = write_tar(tmp_path / "one.tar", members, format=tarfile.USTAR_FORMAT)
    two = write_tar(tmp_path / "two.tar", [("b.cls", b"2"), ("b.cls", b"3")])
    (tmp_path / "both").write_bytes(one.read_bytes() + two.read_bytes())
    assert list(dx.open(tmp_path / "both")) == [
        {"__key__": deep, "cls": b"1", "txt": b"x"},
        {"__key__": "b", "cls": b"2"},
        {"__key__": "b", "cls": b"3"},
    ]


@pytest.mark.parametrize("dialect", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_member_of_nine_gib_is_skipped_not_read(tmp_path, dialect):
    header = tarfile.TarInfo("huge.bin")
    header.size = 9 * 2**30
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(header.tobuf(dialect))
        file.seek(header.size, 1)
        file.write(write_tar(tmp_path / "b.tar", {"next.txt": b"hi"}).read_bytes())
    with (tmp_path / "a.tar").open("rb") as file:
        assert [(name, size) for name, _, _, size in walk(file, "")] == [(b"huge.bin", header.size), (b"next.txt", 2)]
    assert dx.open(tmp_path / "a.tar").head()["bin"][0] == "9.0 GiB, too large to preview"


def test_a_broken_header_is_not_taken_for_the_end(tmp_path):
    content = bytearray(write_tar(tmp_path / "a.tar", {f"{n}.txt": b"x" for n in range(5)}).read_bytes())
    content[3 * 1024 + 1] ^= 1
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(dx.DamagedFileError, match="broken tar header at byte 3,072"):
        len(dx.open(tmp_path / "a.tar"))


def edited(path, at, new):
    content = path.read_bytes()
    path.write_bytes(with_tar_checksums(content[:at] + new + content[at + len(new) :]))
    return path


def keys_in_webdataset(path):
    return [sample["__key__"] for sample in webdataset.WebDataset([str(path)], shardshuffle=False)]


@slow
@stack
def test_a_broken_time_ends_the_shard_for_webdataset_and_a_deep_check_says_so(tmp_path):
    path = write_tar(tmp_path / "a.tar", {f"{n}.txt": b"x" for n in range(5)})
    edited(path, 2 * 1024 + 136, b"-yesterday-")
    assert keys_in_webdataset(path) == ["0", "1"] and len(dx.open(path)) == 5
    assert "broken tar header at byte 2,048" in finding(dx.check(path, deep=True), "corrupt").message


@stack
@pytest.mark.parametrize(
    ("name", "at", "new"),
    [("a", 345, b"14712345670"), ("a" * 200, 124, b"%011o" % 50)],
    ids=["a time where the prefix stands", "a long name beyond its size"],
)
def test_odd_names_in_gnu_headers_are_those_of_webdataset(tmp_path, name, at, new):
    path = edited(write_tar(tmp_path / "a.tar", {f"{name}.txt": b"x"}, format=tarfile.GNU_FORMAT), at, new)
    assert [row["__key__"] for row in dx.open(path)] == keys_in_webdataset(path)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("data was unpickled",)


def encoded(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def test_members_are_decoded_and_nothing_is_unpickled(tmp_path):
    members = {
        "cls": (b"7\n", 7),
        "speaker.id": (b"103", 103),
        "transcript.text": ("\ufeffgrüß".encode(), "grüß"),
        "json.gz": (gzip.compress(b'{"a": [1]}'), {"a": [1]}),
        "ppm": (encoded(lambda file: Image.new("RGB", (3, 2)).save(file, "ppm")), "PPM 3×2 RGB, 29 B"),
        "npy": (encoded(lambda file: np.save(file, np.zeros((4, 5), "f4"))), "float32 (4, 5)"),
        "pyd": (pickle.dumps(Bomb()), "pickle, "),
        "object.npy": (encoded(lambda file: np.save(file, np.array([Bomb()]))), "unreadable: "),
        "jpg": (b"no picture", "unreadable: "),
    }
    path = write_tar(tmp_path / "a.tar", {f"0.{name}": content for name, (content, _) in members.items()})
    row = dx.open(path).head().iloc[0]
    for name, (_, shown) in members.items():
        assert row[name].startswith(shown) if isinstance(shown, str) else row[name] == shown
