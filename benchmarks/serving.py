"""The app on a large index, over HTTP, beside FAISS's flat index. The argument is the number of rows, in millions."""

import json
import statistics
import subprocess
import sys
import time
import urllib.request

import numpy as np
import psutil
import pyarrow as pa
from common import TERCET, WORK, compare
from pyarrow import parquet

INDEX, WIDTH, PART = WORK / "large.parquet", 512, 4000
SEARCH = {"modality": "audio", "label": "it"}


def write_index(count: int) -> None:
    """Files of 2,000 overlapping windows each, with rows around 100 centres."""
    from tercet.index.file import schema_of

    rng, starts = np.random.default_rng(0), np.arange(PART) % 2000.0
    centres, noise = (rng.standard_normal((size, WIDTH), np.float32) for size in (100, 50_000))
    schema = schema_of(["backbone"], {"data": [], "modalities": ["audio"], "window": 2})
    with parquet.ParquetWriter(
        INDEX, schema, compression="none", use_dictionary=["path", "modality", "version"]
    ) as file:
        for first in range(0, count, PART):
            vectors = centres[rng.integers(100, size=PART)] + noise[rng.integers(len(noise), size=PART)]
            lists = pa.ListArray.from_arrays(np.arange(PART + 1, dtype=np.int32) * WIDTH, vectors.ravel())
            names = [f"{row // 2000:06}" for row in range(first, first + PART)]
            file.write_table(pa.table([names, ["audio"] * PART, starts, starts + 2, lists, names], schema=schema))


def with_faiss():
    import faiss

    flat = faiss.IndexFlatIP(WIDTH)
    for batch in parquet.ParquetFile(INDEX, pre_buffer=False).iter_batches(PART, columns=["embedding"]):
        flat.add(batch["embedding"].flatten().to_numpy().reshape(-1, WIDTH))
    return lambda: flat.search(np.ones((1, WIDTH), np.float32), 24)


def session(title: str) -> None:
    began = time.perf_counter()
    with subprocess.Popen([*TERCET, "serve", INDEX], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        address = server.stdout.readline().decode().strip()

        def ask(name: str, **fields):
            body = json.dumps(fields).encode() if fields else None
            with urllib.request.urlopen(address.replace("/?", f"/{name}?"), body) as response:
                return json.load(response)

        try:
            ask("open")
            ask("results", search=SEARCH | {"label": ""})
            ready, searches, rankings = time.perf_counter() - began, [], []
            for row in range(15):
                began = time.perf_counter()
                [card, *_] = ask("results", search=SEARCH | {"label": "", "rows": [row]})["cards"]
                searches.append(time.perf_counter() - began)
                began = time.perf_counter()
                ask("mark", search=SEARCH, row=card["row"], present=row % 3 == 0)
                ask("results", search=SEARCH | {"order": "doubtful"})
                rankings.append(time.perf_counter() - began)
            times = " | ".join(f"{1000 * statistics.median(each):.0f}" for each in (searches, rankings))
            print(f"| {title} | {ready:.1f} | {times} | {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} |")
        finally:
            server.kill()
    INDEX.with_suffix(".marks.sqlite").unlink()


if __name__ == "__main__":
    rows = round(1e6 * float(sys.argv[1])) if len(sys.argv) > 1 else 1_000_000
    write_index(rows)
    print(f"| {rows} rows | Ready, s | A search, ms | A mark and a ranking, ms | MB |\n{'|---' * 5}|")
    session("The first time")
    session("After that")
    if 2 * 4 * rows * WIDTH < psutil.virtual_memory().available:
        compare("A search", {"FAISS, flat": with_faiss}, 1, 7)
