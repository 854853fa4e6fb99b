import sys

import pytest

import dsexplore as dx
from dsexplore.scripts.command import command_of
from tests.support import linux_only

pytestmark = linux_only
SECRET = "hf_QzX8r2LmWv91TkPb"


@pytest.mark.parametrize(
    ("typed", "words", "variables"),
    [
        ("train.py --name 'a; b'", [sys.executable, "train.py", "--name", "a; b"], {}),
        ("-m pkg.train", [sys.executable, "-m", "pkg.train"], {}),
        ("env A=1 PYTHONPATH=src torchrun a.py", ["torchrun", "a.py"], {"A": "1", "PYTHONPATH": "src"}),
        (["python", "a.py", "$HOME", "|", 3], ["python", "a.py", "$HOME", "|", "3"], {}),
        ("A=1 a.py | tee log", ["/bin/sh", "-c", f"A=1 {sys.executable} a.py | tee log"], {}),
        ("env A=1 a.py > log", ["/bin/sh", "-c", f"env A=1 {sys.executable} a.py > log"], {}),
        ("A=1 A=2 a.py > log", ["/bin/sh", "-c", f"A=1 A=2 {sys.executable} a.py > log"], {}),
    ],
)
def test_what_is_run(typed, words, variables):
    command = command_of(typed)
    assert command.variables == variables
    assert command.words == words


@pytest.mark.parametrize("typed", ["", "A=1", "python 'a.py", None, {"command": "ls"}, "python a.py --token …"])
def test_what_is_no_command(typed):
    with pytest.raises(dx.OptionError):
        command_of(typed)


@pytest.mark.parametrize(
    "text",
    [
        "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train.py --lr 3e-4 -b 32 --model resnet50",
        "CUDA_VISIBLE_DEVICES=0,1 python3 -u -m pkg.train data=s3://bucket/train optimizer.lr=0.001 > log.txt 2>&1",
        "accelerate launch run_clm.py --tokenizer google-bert/bert-base-uncased --max_tokens 512 --bf16 True",
        "python train.py 'shards/train-{0000..0006}.tar'",
        "bash -c 'python train.py --epochs 3 && echo done'",
    ],
)
def test_a_command_with_no_secret_is_shown_as_typed(text):
    assert command_of(text).shown == text


@pytest.mark.parametrize(
    "template",
    [
        "python a.py --anything {}",
        "python a.py {}",
        "python a.py --x={}",
        "python a.py -p{}",
        "X={} python a.py",
        "python a.py logger.id={}",
        "python a.py --data 'https://host/a.tar?sig={}'",
        "python a.py --db postgres://me:{}@host/db",
        """python a.py --options '{{"k": "{}"}}'""",
        "bash -c 'python a.py --anything {}'",
    ],
)
def test_a_secret_is_hidden_wherever_it_stands(template):
    command = command_of(template.format(SECRET))
    assert "QzX8" not in command.shown
    if "-p{}" not in template:
        assert command.without_secrets(f"python refused '{SECRET}'.") == "python refused '…'."


@pytest.mark.parametrize(
    "words",
    [
        "--password hunter2",
        "--hub_token=hunter2",
        "DB_PASS=hunter2",
        "wandb.key=hunter2",
        "--passphrase hunter2",
        "--user me:hunter2",
    ],
)
def test_a_plain_word_is_hidden_by_its_option(words):
    assert "hunter" not in command_of(f"python a.py {words}").shown
