"""The whole loop as on Windows: spawned workers, and none of the calls that only Linux or POSIX has."""

import os
import subprocess
import sys

from tests.support import ROOT, linux_only, slow

# Every child imports it too. Libraries keep the names, as they know that this is Linux.
SITE = """
import builtins, os, signal, sys

def is_ours(depth):
    return os.sep + "dsexplore" + os.sep in sys._getframe(depth + 1).f_code.co_filename

def hide(module, *names):
    kept = {name: vars(module).pop(name) for name in names}
    def find(name):
        if name not in kept or is_ours(1):
            raise AttributeError(name)
        return kept[name]
    module.__getattr__ = find

def guarded(function, is_absent, error):
    def call(name, *arguments, **options):
        if is_ours(1) and is_absent(str(name)):
            raise error(name)
        return function(name, *arguments, **options)
    return call

hide(os, "fork", "killpg", "setpgid", "register_at_fork", "posix_fadvise", "sched_getaffinity", "pread")
hide(signal, "SIGKILL", "SIGCHLD", "pthread_kill")
builtins.__import__ = guarded(builtins.__import__, ("fcntl", "resource").__contains__, ImportError)
for module, name in ((builtins, "open"), (os, "open"), (os, "listdir")):
    setattr(module, name, guarded(getattr(module, name), lambda path: path.startswith("/proc"), FileNotFoundError))
"""
LOOP = """
import multiprocessing, time
import dsexplore as dx

if __name__ == "__main__":
    import h5py
    from torch.utils.data import DataLoader

    multiprocessing.set_start_method("spawn")
    shards, path = dx.demo.image_shards(shards=2, rows=9), dx.demo.hdf5_file()
    assert len(dx.open(f"pipe:cat {shards}").head()) == 18 and dx.check(shards, deep=True).ok

    loader = DataLoader(dx.demo.SlowPictures(32), 8, shuffle=True, num_workers=1)
    assert (report := dx.check(loader, seconds=120)).ok, str(report)
    profile = dx.profile_loader(loader)
    assert profile.batches["worker_bytes"].max() > 0 and len(profile.hotspots)

    with dx.profile_memory() as start:
        pass
    with dx.profile_memory(limit=start.peak_bytes + 2**27) as memory:
        kept = [time.sleep(0.02) or b"x" * 2**23 for _ in range(200)]
    assert memory.findings[0].code == "memory-limit"

    with dx.profile_h5() as reads, h5py.File(path) as file:
        [file["features/waveform"][row : row + 6] for row in range(0, 60, 6)]
    assert reads.read_count == 10 and reads.amplification_is_estimate
    assert (tuning := dx.tune(reads, seconds=30)).best.ok, str(tuning)
"""


@slow
@linux_only
def test_the_loop_needs_no_fork_no_proc_and_no_process_group(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITE)
    (tmp_path / "loop.py").write_text(LOOP)
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT))), "DSEXPLORE_PORTABLE": "1"}
    done = subprocess.run([sys.executable, tmp_path / "loop.py"], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
