import os
import subprocess
import sys

SCRIPT = """
import os, signal
import numpy as np
from reticent.ckks.ring.cpu import CpuBackend
from reticent.ckks.storage.packing import pack

def shared():
    done = []
    CpuBackend()._share(lambda worker, workers: done.append(worker), 1 << 30)
    return sorted(done) == [0, 1]

assert any(pack(np.ones(64), 257))
assert shared()
if not os.fork():
    signal.alarm(60)  # with its parent's pool, it would wait for ever
    os._exit(not shared())
assert os.wait()[1] == 0
"""


def test_kernels_run_with_nowhere_to_cache_them_and_after_a_fork():
    # This locator finds no folder, as all do in a read-only install without a home.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    environment = os.environ | nowhere | {"NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
