"""A dataset for which workers win however busy the machine is. A child imports it, so it imports little."""

import time

from torch.utils.data import get_worker_info


class WaitsWithoutWorkers:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        if get_worker_info() is None:
            time.sleep(0.1)
        return index
