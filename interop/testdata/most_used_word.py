"""A two-step mrjob job: count the words, then find the commonest."""

from collections.abc import Iterable, Iterator

from mrjob.job import MRJob  # type: ignore
from mrjob.step import MRStep  # type: ignore


class MostUsedWord(MRJob):  # type: ignore[misc]
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.split, combiner=self.add, reducer=self.gather),
            MRStep(reducer=self.pick),
        ]

    def split(self, _: None, line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            self.increment_counter("Text", "Words")
            yield word, 1

    def add(self, word: str, counts: Iterable[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    def gather(
        self, word: str, counts: Iterable[int]
    ) -> Iterator[tuple[None, tuple[int, str]]]:
        yield None, (sum(counts), word)

    def pick(
        self, _: None, pairs: Iterable[tuple[int, str]]
    ) -> Iterator[tuple[int, str]]:
        self.increment_counter("Text", "Winners")
        yield max(pairs)


if __name__ == "__main__":
    MostUsedWord.run()
