"""Random damage to every format, and files that shrink while they are read."""

import re
import subprocess
import sys

import pytest

from tests.fuzz import agreement, walks
from tests.fuzz.samples import SAMPLES
from tests.support import ROOT, linux_only, run_python, slow, stack


def run(module, *arguments):
    """In a child, as a library may crash on a damaged file."""
    done = subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@slow
@linux_only
@pytest.mark.parametrize("part", range(3))
def test_damage_ends_in_our_own_error_or_a_finding(part):
    names = list(SAMPLES)[part::3]
    said = run("tests.fuzz.run", "10", "0", *names)
    assert said.count(": 0 faults in 10") == len(names), said


@slow
@linux_only
def test_an_hdf5_group_that_lists_a_name_which_it_cannot_find():
    assert ": 0 faults in 1" in run("tests.fuzz.run", "1", "92", "old.h5")


@slow
@stack
def test_a_damaged_file_gives_the_rows_that_the_reference_library_gives():
    said = run("tests.fuzz.agreement", "120")
    compared = [int(count) for count in re.findall(r": 0 differ, of (\d+)", said)]
    assert len(compared) == len(agreement.REFERENCES) and sum(compared) > 300, said


@slow
@stack
@pytest.mark.parametrize("name", walks.WALKS)
def test_the_header_walks_refuse_or_agree_with_the_library(name):
    assert 10 < walks.fuzz(name, range(500))[0] < 450


@slow
def test_no_file_that_shrinks_and_grows_ends_the_process(tmp_path):
    code = """
        import os, subprocess, sys, time, warnings
        import h5py, numpy as np, pyarrow as pa, pyarrow.parquet as pq, dsexplore as dx
        os.chdir(sys.argv[1])
        values = np.random.default_rng(0).random((400, 1000))
        table = pa.table({"x": list(values)})
        with pa.ipc.new_stream("a.arrow", table.schema) as writer:
            writer.write_table(table)
        pq.write_table(table, "a.parquet"), np.save("a.npy", values)
        with h5py.File("a.h5", "w") as file:
            file["x"] = values
        warnings.simplefilter("ignore")
        SHRINK = '''if True:
            import sys, time
            with open(sys.argv[1], "r+b", buffering=0) as file:
                content = file.read()
                print(flush=True)
                while True:
                    file.truncate(4096), time.sleep(0.002), file.seek(0), file.write(content), time.sleep(0.002)'''
        for name in ("a.arrow", "a.parquet", "a.npy", "a.h5"):
            data, errors = dx.open(name), 0
            len(data)
            with subprocess.Popen([sys.executable, "-c", SHRINK, name], stdout=subprocess.PIPE) as other:
                try:
                    other.stdout.readline()
                    for _ in range(2000):
                        try:
                            assert all(np.array_equal(*row.values(), right) for row, right in zip(data, values))
                        except dx.DamagedFileError as error:
                            assert name in str(error)
                            if (errors := errors + 1) == 40:
                                break
                finally:
                    other.kill()
            print(errors)"""
    assert run_python(code, tmp_path).split() == ["40"] * 4
