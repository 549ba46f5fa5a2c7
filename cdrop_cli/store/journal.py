"""What a search has tried and found. Its next step follows from this alone, so it resumes from here."""

from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from cdrop_cli.base.atomic import write_atomically
from cdrop_cli.objectives.score import Score
from cdrop_cli.store.searches import JOURNAL

SIDES = (True, False)
"""Constant dropout and the schedules, which are searched apart and with the same effort."""


class Candidate(BaseModel):
    """A way to drop."""

    schedule: str
    options: dict[str, Any] = {}
    retain: dict[str, float]
    point: dict[str, Any] = {}
    """Its place in the space that is searched."""
    scores: list[float | None] = []
    """The best validation score with each seed so far. None where the run failed or diverged."""

    @property
    def is_constant(self) -> bool:
        return self.schedule == "constant"

    def repeats(self, other: "Candidate") -> bool:
        return (self.schedule, self.options, self.retain) == (other.schedule, other.options, other.retain)

    def mean(self, seeds: int | None = None) -> float | None:
        """Over its first seeds. None unless each of them gave a score."""
        scores = self.scores[:seeds]
        found = [score for score in scores if score is not None]
        return fmean(found) if found and len(found) == len(scores) else None


class Round(BaseModel):
    """Runs that train together."""

    kind: Literal["explore", "race"]
    entrants: list[int]
    """Places in the list of candidates."""
    seeds: int
    """How many each entrant has afterwards."""
    runs: int
    budget: str = ""
    """The one that it was planned under."""
    seconds: float | None = None
    """None until it is over."""
    pace: float = 0.0
    """The seconds that a run of the next round is expected to add."""


class Journal(BaseModel):
    """`search.json`."""

    format: Literal[1] = 1
    recipe: str
    finished: bool = False
    score: Score | None = None
    steps: int | None = None
    """Like `score`, known once a run has finished."""
    reads: dict[str, str] = {}
    """Digests of the user's files that a function read as it ran, by path."""
    candidates: list[Candidate] = []
    rounds: list[Round] = []

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.rounds if each.seconds is not None)

    @property
    def seconds(self) -> float:
        return sum(each.seconds or 0 for each in self.rounds)

    def side(self, constant: bool) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.is_constant == constant]

    def leaders(self, constant: bool) -> list[Candidate]:
        """A side's candidates that are still in the running, the best first, judged on the seeds that all have."""
        over, everyone = [each for each in self.rounds if each.seconds is not None], self.ranked(self.side(constant))
        if (race := next((each for each in reversed(over) if each.kind == "race"), None)) is None:
            return everyone
        racers = self.ranked([each for each in self.entrants(race) if each.is_constant == constant], race.seeds)
        if race is over[-1]:
            return racers or everyone
        # A larger budget has explored again, and the winner so far must race against what that found.
        return [*racers[:1], *(each for each in everyone if each not in racers[:1])]

    @property
    def best(self) -> list[Candidate]:
        """Of each side that has a sound candidate."""
        return [leader for constant in SIDES for leader in self.leaders(constant)[:1]]

    def entrants(self, of: Round) -> list[Candidate]:
        return [self.candidates[place] for place in of.entrants]

    def ranked(self, candidates: list[Candidate], seeds: int = 1) -> list[Candidate]:
        """By their first seeds. One that has ever failed or diverged is left out."""
        sign = self.score.sign if self.score else 1
        sound = [candidate for candidate in candidates if candidate.mean() is not None]
        return sorted(sound, key=lambda candidate: -sign * (candidate.mean(seeds) or 0))

    def write(self, folder: Path) -> None:
        write_atomically(folder / JOURNAL, self.model_dump_json().encode())
