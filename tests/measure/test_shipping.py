import os
import pickle
import sys
import types

import numpy as np
from datasets.streaming import extend_module_for_streaming

from dsexplore.measure.shipping import dumps
from tests.support import stack


@stack
def test_a_module_that_datasets_has_patched_travels_as_its_patches(monkeypatch):
    script = types.ModuleType("loading_script")
    vars(script).update(np=np, os=os)
    monkeypatch.setitem(sys.modules, script.__name__, script)
    monkeypatch.setenv("A_PASSWORD", "hunter2")
    extend_module_for_streaming(script.__name__)
    content = dumps([script.np, script.os])
    sent_np, sent_os = pickle.loads(content)
    assert sent_np.random is np.random and sent_np.load is not np.load
    assert sent_os.environ is os.environ and b"hunter2" not in content
    assert sent_os.path.join("zip://a::b.zip", "c") == script.os.path.join("zip://a::b.zip", "c") == "zip://a/c::b.zip"
