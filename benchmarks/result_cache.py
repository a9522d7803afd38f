"""The on-disk cache of suite results: one JSON file for each run of a candidate on a task."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from tasks import CACHE_DIRECTORY, Task

Scores = dict[str, float]


@dataclass(frozen=True)
class Run:
    """All that determines a result. `version` is the package's fingerprint, or a label."""

    candidate: str
    settings: dict
    seed: int
    version: str
    task: Task

    @property
    def path(self) -> Path:
        key = asdict(self)
        key["task"]["directory"] = self.task.directory and str(self.task.directory.resolve())
        # Results are plain losses, so they do not depend on the reference scores.
        del key["task"]["chronos_scores"]
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return CACHE_DIRECTORY / "results" / self.candidate / self.task.name / f"{digest[:20]}.json"


def read_scores(run: Run) -> Scores | None:
    return json.loads(run.path.read_text()) if run.path.exists() else None


def write_scores(run: Run, scores: Scores) -> None:
    run.path.parent.mkdir(parents=True, exist_ok=True)
    # The rename is atomic, so an interrupted run leaves no partial file.
    temporary = run.path.with_suffix(f".{os.getpid()}.tmp")
    temporary.write_text(json.dumps(scores))
    temporary.replace(run.path)


def read_latest_duration(run: Run) -> float | None:
    """Return the seconds of the candidate's latest run on this task, whatever its other keys."""
    latest = max(run.path.parent.glob("*.json"), key=os.path.getmtime, default=None)
    if latest is None:
        return None
    scores = json.loads(latest.read_text())
    return scores["fit_s"] + scores["predict_s"]


def compute_fingerprint(package_directory: Path) -> str:
    """Hash the names and contents of all files in `package_directory`, weights included."""
    digest = hashlib.sha256()
    for path in sorted(package_directory.rglob("*")):
        if path.is_file():
            digest.update(path.relative_to(package_directory).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]
