"""Runs the benchmarks whose file or function name contains one of the arguments, or all. Exits 1 on a miss."""

import importlib
import os
import sys
import tempfile
import warnings
from pathlib import Path

from tests.benchmarks import harness

if __name__ == "__main__":
    os.environ.update(HF_DATASETS_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1", AWS_EC2_METADATA_DISABLED="true")
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        for name, function in vars(importlib.import_module(f"{__package__}.{path.stem}")).items():
            if name.startswith("bench_") and any(word in f"{path.stem} {name}" for word in sys.argv[1:] or [""]):
                with tempfile.TemporaryDirectory() as folder:
                    function(Path(folder))
    sys.exit(0 if harness.RESULTS and all(harness.RESULTS) else 1)
