"""The checkpoint file from which an interrupted fit resumes."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from plumecast._support.archive import read_archive, write_archive
from plumecast._support.files import PathLike, require_writable, transaction
from plumecast.errors import InputError
from plumecast.training.state import TrainingProgress, TrainingState

VERSION = 1


@dataclass
class CheckpointHeader:
    fingerprint: str
    stages: dict[str, TrainingProgress] = field(default_factory=dict)


class Checkpoint:
    """`fingerprint` identifies the data and settings, so that no other fit resumes from it."""

    def __init__(self, path: PathLike, fingerprint: str) -> None:
        self.path = path
        self.header = CheckpointHeader(fingerprint)
        self.tensors: dict[str, Tensor] = {}
        require_writable(path)
        if Path(path).exists():
            self.header, self.tensors, _ = read_archive(
                path, "checkpoint", [VERSION], CheckpointHeader
            )
        if self.header.fingerprint != fingerprint:
            raise InputError(
                f"Checkpoint {path} is from other data or settings. Delete it or name another."
            )

    def save(self, state: TrainingState) -> None:
        self.header.stages[state.name] = state.progress
        tensors = state.export_tensors() | {"random/state": torch.get_rng_state()}
        self.tensors |= {f"{state.name}:{key}": tensor.clone() for key, tensor in tensors.items()}
        with transaction(independent=True):  # A checkpoint must survive a failed command.
            write_archive(self.path, "checkpoint", VERSION, self.header, self.tensors)

    def restore(self, state: TrainingState) -> None:
        if state.name in self.header.stages:
            stage_tensors = {
                key.removeprefix(f"{state.name}:"): tensor
                for key, tensor in self.tensors.items()
                if key.startswith(f"{state.name}:")
            }
            state.restore(self.header.stages[state.name], stage_tensors)
            torch.set_rng_state(stage_tensors["random/state"])
