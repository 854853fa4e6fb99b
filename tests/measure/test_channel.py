"""What a process has said arrives, whole or not at all, however the process ends."""

import os
import subprocess
import sys

import pytest

from dsexplore.measure import channel
from dsexplore.measure.channel import Board, Channel, board_files, last_posts, read_numbers
from tests.support import linux_only, slow


def test_news_come_once_and_topics_stay_apart(tmp_path):
    sender = Channel(tmp_path, "words")
    listener = Channel(tmp_path, "words")
    Channel(tmp_path, "numbers").send(1)
    sender.send("one")
    assert list(listener.news()) == ["one"]
    later = listener.from_now()
    sender.send("two")
    assert list(listener.news()) == list(later.news()) == ["two"]
    assert not list(listener.news()) and listener.received() == ["one", "two"]


def test_a_cut_message_comes_once_it_is_whole_and_hides_no_other_sender(tmp_path):
    first = Channel(tmp_path, "words")
    first.send("whole")
    first.send("cut")
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:-3])
    Channel(tmp_path, "words").send("another")
    listener = Channel(tmp_path, "words")
    assert list(listener.news()) == ["whole", "another"]
    path.write_bytes(content)
    assert list(listener.news()) == ["cut"]


def test_a_sender_goes_on_after_a_full_disk(tmp_path, monkeypatch):
    sender = Channel(tmp_path, "words")
    write = os.write

    def write_half(descriptor, content):
        write(descriptor, content[:10])
        raise OSError("No space left on device")

    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(os, "write", write_half)
        sender.send("lost")
    sender.send("kept")
    assert sender.received() == ["kept"]


def test_discarded_messages_take_no_room(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "FILE_BYTES", 100)
    sender = Channel(tmp_path, "numbers")
    listener = Channel(tmp_path, "numbers")
    heard = []
    for number in range(100):
        sender.send(number)
        if number % 20 == 19:
            heard += listener.news(discard=True)
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 100
    assert heard == list(range(100))


@linux_only
def test_a_channel_in_memory_writes_no_file(tmp_path):
    with Channel(tmp_path, "words").held_in_memory():
        sender = Channel(tmp_path, "words")
        sender.send("one")
        assert sender.received() == ["one"] and all(path.is_symlink() for path in tmp_path.iterdir())
    with pytest.raises(FileNotFoundError):
        sender.send("late")
    assert not list(tmp_path.iterdir())


def test_a_board_has_the_last_post_of_any_size(tmp_path):
    board = Board(tmp_path, "doing")
    assert last_posts(tmp_path, "doing") == {}
    for post in ("short", list(range(50_000)), None):
        board.post(post)
        assert last_posts(tmp_path, "doing") == {os.getpid(): post}


@slow
def test_all_of_it_outlives_a_kill(tmp_path):
    code = """
import pathlib, sys, time
from dsexplore.measure.channel import Board, Channel
folder = pathlib.Path(sys.argv[1])
Channel(folder, "words").send("sent")
Board(folder, "doing").post("posted")
Board(folder, "place").numbers("q")[1] = 7
print(flush=True)
time.sleep(200)"""
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert Channel(tmp_path, "words").received() == ["sent"]
    assert list(last_posts(tmp_path, "doing").values()) == ["posted"]
    assert [read_numbers(path, "q", 2) for path in board_files(tmp_path, "place").values()] == [(0, 7)]
