"""Python imports this as it starts, in every process under a followed command, as its folder leads PYTHONPATH.

That may be any Python, so this does without newer syntax, and a failure here must not reach the script.
"""

import importlib.machinery
import importlib.util
import os
import sys

BOOT = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(BOOT))


def _run(spec: importlib.machinery.ModuleSpec) -> None:
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    assert spec.loader
    spec.loader.exec_module(module)


def _follow(folder: str) -> None:
    """With the dsexplore that runs the command, which this Python need not have on its path."""
    try:
        spec = importlib.machinery.PathFinder.find_spec("dsexplore", [os.path.dirname(PACKAGE)])
        assert spec
        _run(spec)
        importlib.import_module("dsexplore.scripts.inside.hook").install()
    except Exception as error:
        if os.path.isdir(folder):
            with open(os.path.join(folder, "failure"), "w") as file:
                file.write(sys.executable + ": " + repr(error))


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != BOOT]
if "DSEXPLORE_SCRIPT" in os.environ:
    _follow(os.environ["DSEXPLORE_SCRIPT"])
_users_own = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _users_own:
    _run(_users_own)
