"""An S3 server on loopback, to try things out with."""

import atexit
import importlib.util
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dsexplore.base.errors import MissingDependencyError, SourceError
from dsexplore.base.optional import require
from dsexplore.measure.child import kill_tree
from dsexplore.storage.listing import expand

BUCKET = "demo"
# Made up, and good for this server alone.
KEY = "demo-key"
SECRET = "demo-secret"
START_SECONDS = 90


def _free_ports() -> list[int]:
    """SeaweedFS also listens on each of its ports plus 10000."""
    while True:
        ports = random.SystemRandom().sample(range(12_000, 22_000), 4)
        with suppress(OSError), ExitStack() as probes:
            for port in (*ports, *(port + 10_000 for port in ports)):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports


class ObjectStore:
    """SeaweedFS, or moto where that is not installed, with the bucket "demo". It ends with `close` or with Python.

    >>> store = dx.demo.ObjectStore()
    >>> dx.explore(store.upload(dx.demo.image_shards()), storage_options=store.options)
    """

    def __init__(self) -> None:
        s3fs = require("s3fs", "s3")
        (port, master, volume, filer) = _free_ports()
        weed = shutil.which("weed") or shutil.which("weed", path=os.path.join(sys.prefix, "programs", "bin"))
        if not weed and not importlib.util.find_spec("moto"):
            raise MissingDependencyError(
                "No S3 server is installed. Run `make programs`, or `pip install 'moto[server]'`."
            )
        self.server = "seaweedfs" if weed else "moto"
        self._folder = tempfile.mkdtemp(prefix="dsexplore-s3-")
        user = {
            "name": "demo",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        Path(self._folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = (
            f"server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.port={master} "
            f"-volume.port={volume} -filer.port={filer} -s3 -s3.port={port} -s3.port.iceberg=0 -s3.config=s3.json "
            "-master.volumeSizeLimitMB=256 -volume.max=100"
        )
        command = (
            [weed, *flags.split()]
            if weed
            else [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        )
        self._process = subprocess.Popen(
            command, cwd=self._folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        atexit.register(self.close)
        self.options: dict[str, Any] = {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}
        self.filesystem = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        self._wait_until_ready(port)

    def _wait_until_ready(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and self._process.poll() is None:
            with suppress(Exception):  # it listens, and then takes buckets, before it can store
                socket.create_connection(("127.0.0.1", port), 1).close()
                self.filesystem.makedirs(BUCKET, exist_ok=True)
                self.filesystem.pipe_file(f"{BUCKET}/.ready", b"x" * 4096)
                return
            time.sleep(0.2)
        self.close()
        raise SourceError(f"{self.server} did not start on port {port}. Try again.")

    def upload(self, pattern: str, folder: str = "") -> str:
        """Copy local files into the bucket, and return the same pattern there."""
        target = "/".join(filter(None, (BUCKET, folder)))
        for path, _ in expand(str(pattern)):
            self.filesystem.put_file(path, f"{target}/{os.path.basename(path)}")
        return f"s3://{target}/{os.path.basename(pattern)}"

    def close(self) -> None:
        if self._process.poll() is None:  # killed, as a polite end can take half a minute
            kill_tree(self._process.pid, has_group=False)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> "ObjectStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
