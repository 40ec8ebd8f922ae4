import subprocess
import sys

SCRIPT = """
import gc, av.filter
from tercet.parallel import run_all

if __name__ == "__main__":
    gc.disable()
    graph = av.filter.Graph()
    graph.threads = 2
    graph.link_nodes(graph.add("anullsrc"), graph.add("abuffersink")).configure()
    graph = [graph]
    graph.append(graph)
    del graph
    assert len(list(run_all(gc.collect, [2, 2], workers=2))) == 2
"""


def test_workers_do_not_hang_on_garbage_that_had_threads_in_the_parent():
    assert subprocess.run([sys.executable, "-c", SCRIPT], timeout=20).returncode == 0
