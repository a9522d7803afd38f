"""The pretraining loop. Every random number depends only on the seed and the update's number."""

import json
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from plumecast.pretrained.network import (
    NetworkConfig,
    PretrainedNetwork,
    load_network,
    save_network,
)
from pretraining.batches import BATCHES_PER_CHUNK, BUCKETS, SCHEDULE, Batch, generate_chunk
from pretraining.corpus import Corpus
from pretraining.losses import LOSS_WEIGHTS, compute_joint_losses, compute_quantile_loss
from pretraining.mixing import DEFAULT_REAL_FRACTION
from pretraining.muon import BatchedMuon

WARMUP_STEPS = 150
AVERAGE_INTERVAL, AVERAGE_DECAY = 8, 0.96
CHECKPOINT_SECONDS = 45
MIN_MUON_SIZE = 96


@dataclass(frozen=True)
class RunConfig:
    """A run ends after `steps` or `seconds`; its rate falls over the last `decay_fraction`."""

    steps: int
    seconds: float = math.inf
    seed: int = 0
    learning_rate: float = 2e-3
    decay_fraction: float = 0.7
    batch_scale: float = 1.0
    network: NetworkConfig = NetworkConfig()  # noqa: RUF009
    initial_weights: str | None = None
    real_fraction: float = DEFAULT_REAL_FRACTION


class Pretrainer:
    """Runs on the default device, and resumes from the checkpoint in `output_directory`."""

    def __init__(self, corpus: Corpus, config: RunConfig, output_directory: Path) -> None:
        self.corpus, self.config, self.output_directory = corpus, config, output_directory
        self.device = corpus.values.device
        torch.manual_seed(config.seed)
        initial = config.initial_weights
        self.network = load_network(initial) if initial else PretrainedNetwork(config.network)
        self.network.to(self.device)
        self.average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        self.parameters = list(self.network.parameters())
        matrices = [p for p in self.parameters if p.ndim == 2 and min(p.shape) >= MIN_MUON_SIZE]
        others = [p for p in self.parameters if all(p is not matrix for matrix in matrices)]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, 1, betas=(0.9, 0.98), weight_decay=0.02, fused=True)
        ]
        if matrices:
            self.optimizers.append(BatchedMuon(matrices, 1, weight_decay=0.08))
        self.step, self.seconds, self.window_count = 0, 0.0, 0
        self._chunks: dict[int, tuple[int, list[Batch]]] = {}
        self._quantile_loss = compute_quantile_loss
        self._resume()

    @property
    def progress(self) -> float:
        return min(1.0, max(self.step / self.config.steps, self.seconds / self.config.seconds))

    def compile(self) -> None:
        """Only the repeated and memory-bound parts, which keeps compilation short."""
        # Every bucket has its own shapes.
        torch.compiler.config.recompile_limit = 8 * len(BUCKETS)
        encoder = self.network.encoder
        for module in [*encoder.blocks, *encoder.future_blocks, self.network.head]:
            module.compile(dynamic=False)
        self._quantile_loss = torch.compile(compute_quantile_loss, dynamic=False)

    def run(self, timeout: float = math.inf) -> None:
        """Trains until the run ends, or for `timeout` seconds, and saves as it goes."""
        started = saved = previous = time.monotonic()
        losses: dict[int, list[Tensor]] = {}
        while self.progress < 1 and previous - started < timeout:
            bucket_index = SCHEDULE[self.step % len(SCHEDULE)]
            losses.setdefault(bucket_index, []).append(self.update(bucket_index))
            now = time.monotonic()
            self.seconds, previous = self.seconds + now - previous, now
            if now - saved > CHECKPOINT_SECONDS:
                self._save(losses)
                saved, losses = now, {}
        self._save(losses)

    def update(self, bucket_index: int) -> Tensor:
        """One update, which returns its losses in the order of `LOSS_WEIGHTS`."""
        batch = self._get_batch(bucket_index)
        self._seed_generators(len(BUCKETS), self.step)
        with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
            prediction = self.network(batch.features)
        losses = [
            self._quantile_loss(
                prediction.quantiles, batch.target, batch.is_at_floor, batch.features.floor,
                batch.lead_scale,
            )
        ]  # fmt: skip
        row_count = math.ceil(BUCKETS[bucket_index].joint_row_count * self.config.batch_scale)
        losses += compute_joint_losses(self.network.denoiser, prediction, batch, row_count)
        pairs = zip(losses, LOSS_WEIGHTS.values(), strict=True)
        torch.stack([loss * weight for loss, weight in pairs]).sum().backward()
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)

        factor = min(
            (self.step + 1) / WARMUP_STEPS,
            1,
            (1 - self.progress) / max(self.config.decay_fraction, 1e-9),
        )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = (
                    self.config.learning_rate
                    * factor
                    * (1 if optimizer is not self.optimizers[0] else 0.6)
                )
            optimizer.step()
        self.network.zero_grad()
        if self.step % AVERAGE_INTERVAL == 0:
            self.average.update_parameters(self.network)
        self.step, self.window_count = self.step + 1, self.window_count + len(batch.target)
        return torch.stack(losses).detach()

    def _get_batch(self, bucket_index: int) -> Batch:
        cycles, offset = divmod(self.step, len(SCHEDULE))
        earlier_count = cycles * SCHEDULE.count(bucket_index) + SCHEDULE[:offset].count(
            bucket_index
        )
        chunk_index, batch_index = divmod(earlier_count, BATCHES_PER_CHUNK)
        if self._chunks.get(bucket_index, (-1,))[0] != chunk_index:
            self._seed_generators(bucket_index, chunk_index)
            bucket = BUCKETS[bucket_index]
            row_count = math.ceil(bucket.row_count * self.config.batch_scale)
            self._chunks[bucket_index] = (
                chunk_index,
                generate_chunk(self.corpus, bucket, row_count, self.config.real_fraction),
            )
        return self._chunks[bucket_index][1][batch_index]

    def _seed_generators(self, stream: int, index: int) -> None:
        sequence = np.random.SeedSequence([self.config.seed, stream, index])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def _save(self, losses: dict[int, list[Tensor]]) -> None:
        """Replaces the checkpoint and the averaged weights, and appends to the log."""
        counts = {"step": self.step, "seconds": self.seconds, "window_count": self.window_count}
        states = [part.state_dict() for part in (self.network, self.average, *self.optimizers)]
        temporary = self.output_directory / "incomplete"
        torch.save({"config": asdict(self.config), "counts": counts, "states": states}, temporary)
        temporary.replace(self.output_directory / "checkpoint.pt")
        save_network(self.average.module, temporary)
        temporary.replace(self.output_directory / "weights.safetensors")
        means = {
            f"bucket {index}": [round(mean, 4) for mean in torch.stack(own).mean(0).tolist()]
            for index, own in sorted(losses.items())
        }
        line = json.dumps(counts | means)
        print(line, flush=True)
        with (self.output_directory / "log.jsonl").open("a") as log:
            print(line, file=log)

    def _resume(self) -> None:
        self.output_directory.mkdir(parents=True, exist_ok=True)
        path = self.output_directory / "checkpoint.pt"
        if not path.exists():
            return
        checkpoint = torch.load(path, map_location=self.device)
        if checkpoint["config"] != asdict(self.config):
            raise SystemExit(f"{path} belongs to a run with other options: {checkpoint['config']}.")
        parts = (self.network, self.average, *self.optimizers)
        for part, state in zip(parts, checkpoint["states"], strict=True):
            part.load_state_dict(state)
        self.step, self.seconds, self.window_count = checkpoint["counts"].values()
