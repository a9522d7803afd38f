import json
import math
from dataclasses import asdict

import numpy as np
import pytest
import torch

from plumecast import diffusion as df
from plumecast.diffusion import VE, VP, Angle, Chain, Diffusion, Sampler, SubVP
from plumecast.errors import InputError
from tests.diffusion.exact import CHAINS, CONTINUOUS, PROCESSES, SDES, TWO_MODES, make_randn, normal

PAIRINGS = [
    (Sampler("ancestral"), PROCESSES),
    (Sampler("ancestral_beta", 150), PROCESSES),
    (Sampler("ddim", 100), PROCESSES),
    (Sampler("ddim", 100, eta=0.5), PROCESSES),
    (Sampler("dpm_solver", 20), PROCESSES),
    (Sampler("dpm_solver", 30, eta=1), PROCESSES),
    (Sampler("euler_maruyama"), CHAINS | SDES),
    (Sampler("predictor_corrector", 100), CHAINS | SDES),
    (Sampler("rk4", 20), CONTINUOUS),
    (Sampler("ode"), CONTINUOUS),
    (Sampler("angle_multistep", 16), ["angle"]),
]
SAMPLERS = [pytest.param(sampler, id=f"{sampler.name}-{sampler.eta}") for sampler, _ in PAIRINGS]
PUBLISHED = {
    "timegrad": Chain.linear(100, 1e-4, 0.1),
    "csdi": Chain.quadratic(50, 1e-4, 0.5),
    "dspd": Chain.linear(100, 1e-4, 0.2),
    "sssd": Chain.linear(200, 1e-4, 0.02),
    "timediff": Chain.cosine(100),
    "cspd": VP(0.1, 20),
    "scoregrad_vp": VP(0.01, 15),
    "scoregrad_sub_vp": SubVP(0.1, 15),
    "scoregrad_ve": VE(0.01, 10),
}


def list_pairings(valid):
    return [
        pytest.param(sampler, PROCESSES[name], id=f"{sampler.name}-{sampler.eta}-{name}")
        for sampler, names in PAIRINGS
        for name in PROCESSES
        if (name in names) == valid
    ]


def reduce_steps(sampler):
    """The sampler with a few steps, and a process that suits it."""
    steps = None if sampler.name == "ode" else 12
    process = Angle() if sampler.name == "angle_multistep" else VP()
    return Sampler(sampler.name, steps, sampler.eta), process


@pytest.mark.parametrize(("sampler", "process"), list_pairings(valid=True))
def test_every_pairing_recovers_a_normal_and_a_mixture(sampler, process):
    diffusion, randn = Diffusion(process, "v"), make_randn(1000, 4)
    distribution = normal(1.0, 0.7)
    x = sampler.sample(diffusion, distribution.denoiser(diffusion), randn, paths=1000)
    assert x.mean() == pytest.approx(1.0, abs=0.04)
    assert x.std() == pytest.approx(0.7, rel=0.06)
    x = sampler.sample(diffusion, TWO_MODES.denoiser(diffusion), randn, paths=1000)
    assert TWO_MODES.distance(x) < 0.035


@pytest.mark.parametrize(("sampler", "process"), list_pairings(valid=False))
def test_other_pairings_raise_and_name_an_alternative(sampler, process):
    with pytest.raises(InputError, match="use "):
        sampler.sample(Diffusion(process, "v"), lambda x, t: x, make_randn(2, 1), paths=2)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_all_predictions_give_the_same_samples(sampler):
    sampler, process = reduce_steps(sampler)
    results = []
    for prediction in ["v", "data"] + ([] if process == Angle() else ["noise", "score"]):
        diffusion, randn = Diffusion(process, prediction), make_randn(4, 2, dtype=torch.float64)
        results.append(sampler.sample(diffusion, TWO_MODES.denoiser(diffusion), randn, paths=4))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_windows_paths_do_not_depend_on_its_batch(sampler):
    sampler, process = reduce_steps(sampler)
    diffusion = Diffusion(process, "v")

    def draw(*seeds):
        sources = [make_randn(3, 2, seed=seed, dtype=torch.float64) for seed in seeds]
        denoiser = TWO_MODES.denoiser(diffusion)
        return sampler.sample(
            diffusion, denoiser, lambda: torch.cat([s() for s in sources]), paths=3
        )

    tolerance = 2e-3 if sampler.name == "ode" else 1e-9
    torch.testing.assert_close(draw(1, 2)[3:], draw(2), atol=tolerance, rtol=0)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_given_start_is_left_intact_and_receives_gradients(sampler):
    sampler, process = reduce_steps(sampler)
    diffusion, leaf = Diffusion(process, "v"), make_randn(4, 2)().requires_grad_()
    start = leaf.clone()
    denoiser = normal(0.0, 0.7).denoiser(diffusion)
    sampler.sample(diffusion, denoiser, make_randn(4, 2), start=start, paths=4).sum().backward()
    assert torch.equal(start, leaf)
    assert leaf.grad.isfinite().all() and leaf.grad.abs().min() > 0


@pytest.mark.parametrize("calls", [8, 10, 12])
@pytest.mark.parametrize("name", PUBLISHED)
def test_few_calls_keep_the_mean_and_spread_on_published_schedules(name, calls):
    diffusion, recorded = Diffusion(PUBLISHED[name]), []
    for std in (0.1, 0.3, 1.0):
        exact = normal(1.0, std).denoiser(diffusion)
        recorded.clear()

        def denoiser(x, t, exact=exact):
            recorded.append(t)
            return exact(x, t)

        x = Sampler("dpm_solver", calls).sample(diffusion, denoiser, make_randn(10_000, 1))
        assert len(recorded) == calls
        assert x.mean() == pytest.approx(1.0, abs=0.08 * std)
        assert x.std() == pytest.approx(std, rel=0.09)


def test_without_a_warm_start_leftover_signal_biases_the_mean():
    diffusion, randn = Diffusion(PUBLISHED["sssd"]), make_randn(10_000, 1)
    denoiser = normal(1.0, 0.5).denoiser(diffusion)
    assert Sampler().sample(diffusion, denoiser, randn, start=randn()).mean() < 0.85


def test_first_order_steps_shrink_the_spread_at_the_same_cost():
    diffusion = Diffusion(PUBLISHED["csdi"])
    x = Sampler("ddim", 10).sample(
        diffusion, normal(0.0, 0.3).denoiser(diffusion), make_randn(4000, 1)
    )
    assert x.std() < 0.85 * 0.3


@pytest.mark.parametrize("variance", ["posterior", "forward"])
def test_ancestral_steps_are_those_of_ddpm(variance):
    chain, randn = Chain.linear(6, 0.05, 0.4), make_randn(3, 2)
    x = start = make_randn(3, 2, seed=1)()
    alpha_bar = np.cumprod([1, *(1 - np.array(chain.betas))])
    for k in range(6, 0, -1):
        beta = chain.betas[k - 1]
        x = (x - beta * (x + k).sin() / math.sqrt(1 - alpha_bar[k])) / math.sqrt(1 - beta)
        shrink = (1 - alpha_bar[k - 1]) / (1 - alpha_bar[k]) if variance == "posterior" else k > 1
        x = x + math.sqrt(beta * shrink) * randn()
    problem = Diffusion(chain), lambda x, k: (x + k).sin(), start, df.even_times(chain)
    torch.testing.assert_close(df.ancestral(*problem, make_randn(3, 2), variance), x)
    if variance == "posterior":
        torch.testing.assert_close(df.ddim(*problem, make_randn(3, 2), eta=1), x)


@pytest.mark.parametrize("predictor", ["reverse_diffusion", "euler_maruyama"])
def test_a_predictor_corrector_step_follows_the_published_rule(predictor):
    b, randn = 0.2, make_randn(4, 3)
    x = start = make_randn(4, 3, seed=1)()
    z = randn()
    size = 2 * (1 - b) * (0.16 * z.norm(dim=1).mean() / x.sin().norm(dim=1).mean()) ** 2
    x = x + size * x.sin() + (2 * size).sqrt() * z
    growth = 2 - math.sqrt(1 - b) if predictor == "reverse_diffusion" else 1 + b / 2
    x = growth * x + b * x.sin() + math.sqrt(b) * randn()
    problem = Diffusion(Chain((0.1, b)), "score"), lambda x, t: x.sin(), start, (2, 1)
    torch.testing.assert_close(df.predictor_corrector(*problem, make_randn(4, 3), 4, predictor), x)


def test_the_corrector_is_finite_for_an_untrained_network():
    sampler = Sampler("predictor_corrector", 5)
    assert (
        sampler.sample(Diffusion(VP()), lambda x, t: 0 * x, make_randn(4, 1), paths=2)
        .isfinite()
        .all()
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_angle_multistep_is_exactly_the_identity_for_zero_v(dtype):
    noise, recorded = make_randn(5, 7, dtype=dtype)(), []

    def denoiser(x, t):
        recorded.append(t)
        return torch.zeros_like(x)

    x = Sampler("angle_multistep").sample(Diffusion(Angle(), "v"), denoiser, lambda: noise)
    assert torch.equal(x, noise)
    assert len(recorded) == 4


@pytest.mark.parametrize("std", [0.5, 0.8, 1.3])
def test_four_angle_steps_recover_a_moderately_different_spread(std):
    diffusion = Diffusion(Angle(), "v")
    denoiser = normal(0.0, std).denoiser(diffusion)
    x = df.angle_multistep(diffusion, denoiser, torch.ones(1, 1), df.angle_times(4))
    assert x.item() == pytest.approx(std, rel=0.05)


def test_a_short_chain_restores_a_noised_state():
    diffusion, randn = Diffusion(Chain.sigmoid(5)), make_randn(4000, 1)
    x0 = randn()
    start = diffusion.diffuse(x0, torch.tensor([5]), randn())
    denoiser = normal(0.0, 1.0).denoiser(diffusion)
    x = Sampler("ancestral_beta").sample(diffusion, denoiser, randn, start=start)
    assert (x - x0).std() == pytest.approx(0.11 * math.sqrt(2), rel=0.06)


def test_a_sampler_round_trips_through_json():
    sampler = Sampler("dpm_solver", 20, eta=1.0, spacing="even")
    assert Sampler(**json.loads(json.dumps(asdict(sampler)))) == sampler


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda *_: Sampler("heun"),
        lambda *_: Sampler("ddim", 0),
        lambda *_: Sampler("ddim", 2.5),
        lambda *_: Sampler("ancestral", eta=1),
        lambda *_: Sampler("ode", 10),
        lambda *_: Sampler(spacing="karras"),
        lambda d, f, x, randn: Sampler("predictor_corrector").sample(d, f, randn),
        lambda d, f, x, randn: Sampler("predictor_corrector").sample(d, f, randn, paths=3),
        lambda d, f, x, randn: df.ddim(d, f, x, (0, 1), randn),
        lambda d, f, x, randn: df.ddim(d, f, x, (2, 0), randn),
        lambda d, f, x, randn: df.ddim(d, f, x, (1, 0), randn, eta=2),
        lambda d, f, x, randn: df.dpm_solver(d, f, x, (1, 0), randn, eta=-1),
        lambda d, f, x, randn: df.ddim(Diffusion(Chain.linear(5)), f, x, (5, 2.5, 0), randn),
        lambda d, f, x, randn: df.ancestral(d, f, x, (1, 0), randn, "large"),
        lambda d, f, x, randn: df.rk4(d, f, x, (1, 0)),
    ],
)
def test_invalid_arguments_raise(invalid_call):
    with pytest.raises(InputError):
        invalid_call(Diffusion(VP()), lambda x, t: x, torch.ones(4, 1), make_randn(4, 1))
