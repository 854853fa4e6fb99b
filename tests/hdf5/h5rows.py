"""What the tests of HDF5 share. The dataset is in a module so that spawned workers can import it."""

import shutil
import subprocess
import sys

import h5py
import pytest

from dsexplore.hdf5.tuning.export import reader_code


class Rows:
    def __init__(self, path, rows):
        self.path = path
        self.rows = rows
        self.arrays = None

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        self.arrays = self.arrays or [h5py.File(self.path)[key] for key in ("x", "y")]
        return self.arrays[0][index], self.arrays[1][index]


def exported(pattern, reader="mapped", **settings):
    """The `read_batches` that a tuning would export with this reader."""
    module = {}
    exec(reader_code(pattern, [], {"reader": reader, **settings}), module)
    return module["read_batches"]


def on_small_disk(code, folder, size_bytes):
    """The output of code for which the folder `DISK` has only this much room. Only that process sees the mount."""
    disk = folder / "disk"
    disk.mkdir()
    script = f'mount -t tmpfs -o size={size_bytes} small "$0" && exec "$@"'
    mounted = ["unshare", "-rm", "sh", "-c", script, str(disk)]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs to mount a tmpfs in a namespace")
    command = [*mounted, sys.executable, "-c", f"DISK = {str(disk)!r}\n{code}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
