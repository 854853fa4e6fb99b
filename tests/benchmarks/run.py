"""Runs the benchmarks whose file or function name contains one of the arguments, or all. Exits 1 on a miss."""

import importlib
import os
import subprocess
import sys
import warnings
from pathlib import Path

from tests.benchmarks import harness

ON_NEWEST = {"bench_cheaper"}  # these need torchvision, which only the newest stack has

if __name__ == "__main__":
    os.environ.update(HF_DATASETS_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1", AWS_EC2_METADATA_DISABLED="true")
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        module = importlib.import_module(f"{__package__}.{path.stem}")
        for function in harness.picked(path.stem, vars(module), sys.argv[1:]):
            if path.stem in ON_NEWEST:
                python = os.environ.get("NEWEST_PYTHON", sys.executable)
                harness.RESULTS.append(subprocess.call([python, "-m", module.__name__, function.__name__]) == 0)
            else:
                harness.run(function)
    sys.exit(harness.exit_status())
