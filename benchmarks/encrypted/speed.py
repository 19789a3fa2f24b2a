"""Time, memory and traffic of really encrypted predictions over HTTP, and their labels.

python -m benchmarks.encrypted.speed CONVERTED WORK TOKENS ROWS FILE...

It takes the first ROWS texts of the files, cut to TOKENS. WORK keeps the keys and the server's
state, so only the first run uploads keys.
"""

import json
import resource
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from reticent import encrypted
from reticent.encrypted.client.connection import Connection
from reticent.encrypted.packing.plan import GIB, make_plan
from reticent.files.examples import read_examples


def shortened(folder, out, tokens):
    """The same weights, planned for texts of so many tokens."""
    old = encrypted.Converted(folder)
    tables = old.embedder.tables | {"positions": old.embedder.tables["positions"][:tokens]}
    names = "task", "activation_limits", "feature_bound", "blank_outputs", "quality"
    fields = {name: getattr(old.manifest, name) for name in names}
    plan = make_plan(old.model, tokens, 12 * GIB)
    old.save(out, old.model, replace(old.embedder, tables=tables), plan=plan, **fields)


def count_traffic():
    traffic, send = Counter(), Connection._send

    def counting(connection, request, file, limit):
        send(connection, request, file, limit)
        kind = "keys" if "/keys/" in request.url.path else "up"
        traffic[kind] += int(request.headers.get("Content-Length", 0))
        traffic["down"] += file.seek(0, 2)
        traffic["batches"] += request.method == "PUT" and kind == "up"
        file.seek(0)

    Connection._send = counting
    return traffic


def main(converted, work, tokens, rows, *files):
    model, keys, state = (Path(work, f"{name}-{tokens}") for name in ("model", "keys", "state"))
    if not keys.exists():
        shortened(converted, model, int(tokens))
        started = time.process_time()
        encrypted.keygen(model, keys)
        print(json.dumps({"keygen cpu": round(time.process_time() - started, 1)}))
    texts = [row[0] for file in files for row in read_examples(file).texts][: int(rows)]
    traffic, cpu, wall = count_traffic(), time.process_time(), time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.encrypted.profiled", model, state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        address = json.loads(server.stdout.readline())
        if "error" in address:
            sys.exit(address["error"])
        client = encrypted.Client(model, keys, server=address["url"], token=address["token"])
        found = client.predict(texts, truncate=True)
        figures = {
            "rows": len(texts),
            "wall": round(time.perf_counter() - wall, 1),
            "client cpu": round(time.process_time() - cpu, 1),
            "client GiB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
            **traffic,
            **json.loads(server.communicate()[0]),
        }
    both = list(zip(found, encrypted.simulate(model, texts, truncate=True), strict=True))
    figures["refused"] = sum(ours.label is None for ours in found)
    figures["as the twin"] = sum(ours.label == twin.label for ours, twin in both)
    gaps = [abs(ours.score - twin.score) for ours, twin in both if ours.label and twin.label]
    figures["largest gap in score"] = round(max(gaps), 4)
    figures["scores that differ"] = sum(gap > 0 for gap in gaps)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
