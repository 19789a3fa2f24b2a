"""Every feature by command line, Python call and HTTP, on a small and a large input.

python -m benchmarks.everything DATA SCRATCH [FEATURE...] [--ways cli api http] [--sizes small]

Each run starts with an empty cache. CPU time includes any server. A command's time includes its
imports, and a call's doesn't. `ratio` is the baseline's CPU time over ours.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.erase.common import show
from benchmarks.everything.features import FEATURES
from benchmarks.everything.inputs import Inputs

WAYS, SIZES = ("cli", "api", "http"), ("small", "large")


def cpu_seconds():
    """Of this process and of its children, whether they have ended or not."""
    living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return sum(os.times()[:4]) + living


def command(arguments):
    """Its peak memory in GiB, with that of any server."""
    line, peak = [sys.executable, "-m", "reticent", *map(str, arguments)], 0
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(line, stdout=log, stderr=log)
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process().children(recursive=True)
                peak = max(peak, sum(one.memory_info().rss for one in family))
        if child.returncode not in (0, 1, 3):  # those are findings
            log.seek(0)
            sys.exit(log.read().decode())
    return round(peak / 2**30, 2)


def measure(job, way):
    with job.server() if way == "http" else job.nothing() as url:
        wall, cpu = time.perf_counter(), cpu_seconds()
        if way == "api":
            job.call()
        memory = None if way == "api" else command(job.arguments(url))
        spent = {"seconds": time.perf_counter() - wall, "cpu_seconds": cpu_seconds() - cpu}
    return {name: round(value, 2) for name, value in spent.items()} | {"GiB": memory}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("features", nargs="*", help=", ".join(FEATURES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    given = parser.parse_args()
    inputs = Inputs(given.data, given.scratch)
    for name in given.features or FEATURES:
        feature = FEATURES[name]
        for size in given.sizes:
            count = feature.sizes[SIZES.index(size)]
            baseline = None
            for way in (way for way in given.ways if way in feature.ways):
                with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
                    os.environ["RETICENT_WORK"] = f"{folder}/work"
                    job = feature(inputs, count, Path(folder))
                    figures = measure(job, way)
                    baseline = baseline or job.baseline()
                if baseline:
                    ratio = round(baseline.seconds / figures["cpu_seconds"], 2)
                    figures |= {"baseline": baseline, "ratio": ratio}
                show(feature=name, count=count, way=way, **figures)


if __name__ == "__main__":
    main()
