import gc

import pytest


@pytest.fixture(autouse=True)
def quickly():
    """Each `train()` collects garbage several times, which takes far longer than these models do."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    yield
    gc.unfreeze()
    torch.set_num_threads(threads)
