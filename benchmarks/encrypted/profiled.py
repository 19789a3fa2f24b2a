"""The real server, with clocks on its operators and on the ring kernels. `speed` starts it.

A GPU works while Python goes on, so there only the jobs' wall-clock times mean anything.
"""

import json
import resource
import sys
import time
from collections import Counter

from reticent.ckks.ring.cpu import CpuBackend
from reticent.encrypted.packing.execution import Execution
from reticent.encrypted.server.__main__ import main
from reticent.encrypted.server.inference import Inference

seconds, kernels, stack, mark = Counter(), Counter(), [], [0.0]
run, share, serve, jobs = Execution.run, CpuBackend._share, Inference.run, []


def charge():
    """Streams pull on each other, so time goes to the innermost."""
    now = time.process_time()
    if stack:
        seconds[stack[-1]] += now - mark[0]
    mark[0] = now


def within(name, work):
    charge()
    stack.append(name)
    try:
        return work()
    finally:
        charge()
        stack.pop()


def timed_run(execution, inputs, watch):
    def timed(step, stream):
        while (a := within(step.kind, lambda: next(stream, None))) is not None:
            yield a

    return within("other", lambda: run(execution, inputs, lambda s, x: watch(s, timed(s, x))))


def timed_kernel(*arguments):
    started = time.process_time()
    share(*arguments)
    if stack:
        kernels[stack[-1]] += time.process_time() - started


def timed_job(*arguments, **settings):
    """From the stored upload to the stored result. The first also reads the keys."""
    started = time.perf_counter()
    serve(*arguments, **settings)
    jobs.append(round(time.perf_counter() - started, 2))


if __name__ == "__main__":
    Execution.run, CpuBackend._share, Inference.run = timed_run, timed_kernel, timed_job
    main(*sys.argv[1:])
    if not jobs:
        sys.exit()
    figures = {
        "jobs wall": jobs,
        "server cpu": round(time.process_time(), 1),
        "server GiB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
        "operators (cpu, of it in kernels)": {
            name: (round(spent, 1), round(kernels[name], 1)) for name, spent in seconds.items()
        },
        "kernel share": round(kernels.total() / seconds.total(), 3),
    }
    print(json.dumps(figures))
