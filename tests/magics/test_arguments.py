"""What a line of a magic, or a command line, hands to its function."""

import pytest
from IPython.core.error import UsageError

import dsexplore as dx
from dsexplore.cli import main
from dsexplore.magics.arguments import options_of, parse

VARIABLES = {"counts": [0, 4], "name": "test", "train": object(), "crop": abs}


@pytest.mark.parametrize(
    ("line", "words", "options"),
    [
        ("memory --limit 2GiB prof", "memory prof", {"limit": "2GiB"}),
        ("memory --limit 2 GiB prof", "memory prof", {"limit": "2 GiB"}),
        ("tune loader --workers 0 2 --seconds 9", "tune loader", {"workers": [0, 2], "seconds": 9}),
        ("tune --workers 0 2 loader --seconds 9", "tune loader", {"workers": [0, 2], "seconds": 9}),
        ("tune --workers [0, 2] loader", "tune loader", {"workers": [0, 2]}),
        ("tune loader --workers 0, 2", "tune loader", {"workers": (0, 2)}),
        ("tune loader --workers 2 --fixed crop", "tune loader", {"workers": [2], "fixed": [abs]}),
        ("tune loader --workers {counts}", "tune loader", {"workers": [0, 4]}),
        ("tune --keys x y a.h5", "tune a.h5", {"keys": ["x", "y"]}),
        ("check --rows 8 t", "check t", {"rows": 8}),
        ("check data --deep False", "check data", {"deep": False}),
        ("check --deep false data", "check data", {"deep": False}),
        ("check --deep data --no-header", "check data", {"deep": True, "header": False}),
        ("check --decimal , a.csv", "check a.csv", {"decimal": ","}),
        ("data --split train --config {name}", "data", {"split": "train", "config": "test"}),
        ('data --split="a b c"  # --deep', "data", {"split": "a b c"}),
        ("--storage-options {'a': 'b (c'} data", "data", {"storage_options": {"a": "b (c"}}),
        ("check data --manifest {name}/m.json", "check data", {"manifest": "test/m.json"}),
    ],
)
def test_words_and_options(line, words, options):
    found, flags = parse(line, ("check", "tune"))
    assert (found, options_of(flags, VARIABLES)) == (words.split(), options)


def test_braces_name_a_variable_or_shards(shell, tmp_path):
    folder = tmp_path / "my shards"
    shell.user_ns.update(folder=folder, path=dx.demo.image_shards(folder, shards=3, rows=2))
    for target, rows in {"{path}": 6, "{folder}/landscapes-{0000..0001}.tar": 4, "$folder/*2.tar": 2}.items():
        assert len(shell.run_line_magic("dsexplore", target).data) == rows
    with pytest.raises(UsageError, match=r"^paht is neither a variable nor a file"):
        shell.run_line_magic("dsexplore", "{paht}")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("check data --deep False", "--deep takes no value. Leave it out."),
        ("check --deep True data", "Write --deep alone."),
        ("pack data out --shuffle false", "Write --no-shuffle."),
    ],
)
def test_a_switch_of_the_command_line_takes_no_value(capsys, line, advice):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert advice in capsys.readouterr().err
