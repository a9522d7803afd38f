import signal

import pytest
import torch

from plumecast import TrainingError
from plumecast.training import Recipe, Trainer, use_seed
from plumecast.training.checkpoint import Checkpoint


def train(trainer, get_loss_factor=lambda call: 1.0):
    with use_seed(0, torch.device("cpu")):
        network = torch.nn.Linear(1, 1)
    calls = iter(range(10_000))

    def compute_error(rng, generator):
        x = torch.randn(16, 1, generator=generator)
        return (network(x) - 2 * x).square().mean()

    def compute_loss(*generators):
        return compute_error(*generators) * get_loss_factor(next(calls))

    with trainer.catch_interrupt():
        trainer.train("line", network, Recipe(100, 0.2), compute_loss, compute_error)
    return network.weight.item()


def test_ctrl_c_keeps_the_model_and_resuming_gives_the_same_weights(tmp_path):
    def interrupt_once(call):
        if call == 54:
            signal.raise_signal(signal.SIGINT)
        return 1.0

    path = tmp_path / "checkpoint"
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.warns(UserWarning, match="interrupted"):
        early = train(Trainer(checkpoint=Checkpoint(path, "x")), interrupt_once)
    signal.signal(signal.SIGINT, previous_handler)
    assert early == pytest.approx(2, abs=0.3)
    assert train(Trainer(checkpoint=Checkpoint(path, "x"))) == train(Trainer()) != early


def test_nan_loss_rolls_back_once_and_raises_if_it_persists(capfd):
    once = train(Trainer(), lambda call: float("nan") if call == 70 else 1.0)
    assert once == pytest.approx(2, abs=0.05)
    with pytest.raises(TrainingError, match="diverged"):
        train(Trainer(), lambda call: float("nan"))
    assert capfd.readouterr() == ("", "")


def test_finite_divergence_rolls_back_once_and_raises_if_it_persists():
    burst = train(Trainer(), lambda call: 1e12 if 50 <= call < 60 else 1.0)
    assert burst == pytest.approx(2, abs=0.05)
    with pytest.raises(TrainingError, match="diverged"):
        train(Trainer(), lambda call: 1e12 if call else 1.0)


def test_weight_decay_applies_to_weights_but_not_to_biases():
    network = torch.nn.Linear(1, 1)
    weight, bias = network.weight.item(), network.bias.item()
    recipe = Recipe(3, 0.1, "constant", weight_decay=0.3, average=0)

    def compute_zero_loss(rng, generator):
        return 0 * network(torch.ones(1)).sum()

    Trainer().train("linear", network, recipe, compute_zero_loss, None, extra_decay=lambda: 0.2)
    assert network.weight.item() == pytest.approx(weight * (1 - 0.1 * 0.5) ** 3)
    assert network.bias.item() == bias
