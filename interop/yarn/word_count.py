"""Counts the words of INPUT into OUTPUT through a shuffle.

If a third argument names a folder, each task after the shuffle leaves a file there, named for its
container and node, and waits for the file "open".
"""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from pyspark import SparkContext


def main(source: str, target: str, gate: str = "") -> None:
    def lines_of(counts: Iterable[tuple[str, int]]) -> list[str]:
        lines = [f"{word}\t{count}" for word, count in counts]
        if gate:
            Path(gate, f"{os.environ['CONTAINER_ID']}@{os.environ['NM_PORT']}").touch()
            while not Path(gate, "open").exists():
                time.sleep(0.05)
        return lines

    with SparkContext(appName="word count") as spark:
        words = spark.textFile(source).flatMap(str.split).map(lambda word: (word, 1))
        counts = words.reduceByKey(lambda a, b: a + b, numPartitions=2)
        counts.mapPartitions(lines_of).saveAsTextFile(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
