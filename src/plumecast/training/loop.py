"""The training loop that every model calls, once per stage."""

import math
import signal
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from plumecast._support.files import mark_transaction_interrupted
from plumecast._support.progress import progress_bar
from plumecast._support.signals import handle_signals
from plumecast._support.user_warnings import warn_user
from plumecast.errors import InterruptedWarning, TrainingError
from plumecast.training.checkpoint import Checkpoint
from plumecast.training.config import Recipe
from plumecast.training.state import TrainingState

MAX_RECOVERIES = 3
Loss = Callable[[np.random.Generator, torch.Generator], Tensor]


class Trainer:
    """One fit's budget, log and checkpoint.

    `max_steps` replaces the recipes' steps and `max_seconds` limits the time; each stage gets the
    fraction `share` of both. Within `catch_interrupt`, Ctrl-C keeps the best weights so far.
    """

    def __init__(
        self,
        seed: int = 0,
        max_steps: int | None = None,
        max_seconds: float | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.seed, self.max_steps, self.max_seconds = seed, max_steps, max_seconds
        self.checkpoint = checkpoint
        self.log: list[dict[str, float | int | str | None]] = []
        self.interrupted = self._catches_interrupt = False
        self._start_time = time.monotonic()

    def random(self, purpose: str, step: int = 0) -> tuple[np.random.Generator, torch.Generator]:
        """Return CPU generators that depend only on the seed, `purpose` and `step`."""
        rng = np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), step])
        return rng, torch.Generator().manual_seed(int(rng.integers(2**62)))

    def count_steps(self, recipe: Recipe, share: float = 1.0) -> int:
        """Return the maximum number of updates that `train` makes with `recipe` and `share`."""
        return recipe.steps if self.max_steps is None else math.ceil(self.max_steps * share)

    @contextmanager
    def catch_interrupt(self) -> Iterator[None]:
        """Within the block, a first SIGINT only ends training. A second raises as usual."""

        def stop_training(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        # Without training, Ctrl-C just aborts.
        numbers = [signal.SIGINT] if has_default_handler and self.max_steps != 0 else []
        self._catches_interrupt = True
        try:
            with handle_signals(numbers, stop_training):
                yield
        finally:
            self._catches_interrupt = False
        if self.interrupted:
            mark_transaction_interrupted()
            warn_user(InterruptedWarning("Training was interrupted, and ended early."))

    def train(
        self,
        name: str,
        network: nn.Module,
        recipe: Recipe,
        loss: Loss,
        held_out: Loss | None,
        share: float = 1.0,
        extra_decay: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """Train `network`, and leave it in evaluation mode with the best validation weights.

        `loss` draws a batch with the generators passed to it. `held_out` runs in evaluation mode
        without gradients, with the same random numbers at every validation. If it is None, the last
        averaged weights are kept. `extra_decay()` is added to `recipe.weight_decay`.
        """
        steps = self.count_steps(recipe, share)
        state = TrainingState(name, network, recipe, steps, extra_decay)
        if self.checkpoint:
            self.checkpoint.restore(state)
        try:
            if not (self.interrupted or state.progress.finished) and steps:
                self._run_stage(state, loss, held_out, share)
        except KeyboardInterrupt:
            if self.interrupted or not self._catches_interrupt:
                raise
            self.interrupted = True
            if state.progress.best_loss is None:
                state.swap_averaged_weights()
                state.record_validation_loss(None)
        self.log += state.progress.log
        network.load_state_dict(state.best_weights)
        network.zero_grad()
        network.eval()

    def _run_stage(
        self, state: TrainingState, loss: Loss, held_out: Loss | None, share: float
    ) -> None:
        name, steps, recipe, progress = state.name, state.steps, state.recipe, state.progress
        start_time, seconds = time.monotonic(), math.inf
        if self.max_seconds is not None:
            remaining = self.max_seconds - (start_time - self._start_time)
            seconds = max(1e-9, min(remaining, share * self.max_seconds))

        def get_budget_fraction() -> float:
            return min(1.0, max(progress.step / steps, (time.monotonic() - start_time) / seconds))

        losses: list[float] = []
        check_count = int(recipe.checks * (progress.step / steps))
        state.network.train()
        with progress_bar(f"Training {name}", steps) as bar:
            while not (progress.finished or self.interrupted):
                value = loss(*self.random(name, progress.step + steps * progress.recoveries))
                is_stable = state.apply_gradient(value, get_budget_fraction())
                losses.append(value.item())
                bar.update(progress.step - bar.n)
                fraction = get_budget_fraction()
                if is_stable and int(recipe.checks * fraction) > check_count:
                    check_count = int(recipe.checks * fraction)
                    is_stable = not state.has_diverged(float(np.median(losses)))
                    is_stable = is_stable and self._validate(state, held_out, losses)
                    losses.clear()
                    stops_early = progress.stale_checks == recipe.patience
                    progress.finished = is_stable and (fraction >= 1 or stops_early)
                    if is_stable and self.checkpoint:
                        self.checkpoint.save(state)
                if not is_stable:
                    if progress.recoveries == MAX_RECOVERIES:
                        raise TrainingError(
                            f"Training {name} diverged {MAX_RECOVERIES + 1} times. Lower the "
                            "learning rate, or check the data for extreme values."
                        )
                    state.roll_back()
                    losses.clear()
                    check_count = min(int(recipe.checks * get_budget_fraction()), recipe.checks - 1)
        if losses:
            # Save first, so that a resumed fit does not inherit this extra validation.
            if self.checkpoint:
                self.checkpoint.save(state)
            self._validate(state, held_out, losses)

    def _validate(self, state: TrainingState, held_out: Loss | None, losses: list[float]) -> bool:
        """Validate the averaged weights. Return False if their loss is not finite."""
        state.swap_averaged_weights()
        state.network.eval()
        with torch.no_grad():
            generators = self.random(f"{state.name} held out")
            loss = None if held_out is None else float(held_out(*generators))
        is_stable = loss is None or math.isfinite(loss)
        if is_stable:
            state.record_validation_loss(loss)
            state.progress.log.append(
                {
                    "stage": state.name,
                    "step": state.progress.step,
                    "seconds": time.monotonic() - self._start_time,
                    "loss": float(np.mean(losses)),
                    "held_out_loss": loss,
                }
            )
        state.swap_averaged_weights()
        state.network.train()
        return is_stable
