import pytest
import torch

from plumecast import diffusion as df
from plumecast.diffusion import VP, Angle, Chain, Diffusion, Sampler, per_row
from tests.diffusion.exact import (
    CHAINS,
    SDES,
    TWO_MODES,
    make_generator,
    make_normal_denoiser,
    make_randn,
    normal,
)

WITH_EACH_SAMPLER = pytest.mark.parametrize(
    ("diffusion", "sampler"),
    [
        (Diffusion(CHAINS["linear"], "noise"), Sampler("ancestral")),
        (Diffusion(CHAINS["quadratic"], "data"), Sampler("ancestral_beta")),
        (Diffusion(CHAINS["linear"], "v"), Sampler("ddim", 100)),
        (Diffusion(CHAINS["quadratic"], "noise"), Sampler("dpm_solver", 20)),
        (Diffusion(SDES["vp"], "score"), Sampler("euler_maruyama", 150)),
        (Diffusion(SDES["ve"], "noise"), Sampler("predictor_corrector", 60)),
        (Diffusion(SDES["sub_vp"], "v"), Sampler("ode")),
        (Diffusion(Angle(), "v"), Sampler("angle_multistep", 60)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)


def draw(diffusion, sampler, denoiser):
    with torch.no_grad():
        return sampler.sample(diffusion, denoiser, make_randn(3000, 1), paths=3000)


@WITH_EACH_SAMPLER
def test_an_exact_classifier_selects_its_mode(diffusion, sampler):
    def log_probability(x, t):
        return TWO_MODES.components(diffusion.process, x, t)[0].log_softmax(0)[0, :, 0]

    guided = df.auxiliary_guidance(diffusion, TWO_MODES.denoiser(diffusion), log_probability)
    assert normal(-1.0, 0.4).distance(draw(diffusion, sampler, guided)) < 0.05


@WITH_EACH_SAMPLER
def test_self_guidance_with_the_exact_loss_gives_the_posterior(diffusion, sampler):
    """Standard normal data, seen as 1 through unit noise, has the posterior N(1/2, 1/2)."""

    def loss(x0, t):
        signal, noise = diffusion.process.signal(t), diffusion.process.noise(t)
        return (1 - x0) ** 2 / (2 * per_row(1 + noise**2 / (signal**2 + noise**2), x0))

    guided = df.self_guidance(diffusion, normal(0.0, 1.0).denoiser(diffusion), loss)
    assert normal(0.5, 0.5**0.5).distance(draw(diffusion, sampler, guided)) < 0.04


@WITH_EACH_SAMPLER
def test_classifier_free_guidance_extrapolates_the_mean(diffusion, sampler):
    conditional, unconditional = (normal(mean, 0.6).denoiser(diffusion) for mean in (0.5, 0.2))
    guided = df.classifier_free_guidance(conditional, unconditional, 3.0)
    assert normal(1.1, 0.6).distance(draw(diffusion, sampler, guided)) < 0.04


@pytest.mark.parametrize("name", ["ancestral", "dpm_solver"])
def test_zero_strength_is_unguided_and_costs_one_call_a_step(name):
    diffusion, sampler, calls = Diffusion(Chain.cosine(20)), Sampler(name, 8), []
    denoiser = TWO_MODES.denoiser(diffusion)
    guided = df.self_guidance(
        diffusion, lambda x, t: calls.append(t) or denoiser(x, t), lambda x0, t: x0**2, 0.0
    )
    assert torch.equal(draw(diffusion, sampler, guided), draw(diffusion, sampler, denoiser))
    assert len(calls) == 8


def test_an_ancestral_step_is_shifted_by_its_variance_times_the_gradient():
    diffusion, x = Diffusion(Chain((0.2, 0.5))), torch.ones(1, 1)
    plain = TWO_MODES.denoiser(diffusion)
    guided = df.auxiliary_guidance(diffusion, plain, lambda x, t: 3 * x[:, 0], strength=2)
    with_, without = (
        df.ancestral(diffusion, d, x, (2, 1), make_randn(1, 1)) for d in (guided, plain)
    )
    assert (with_ - without).item() == pytest.approx(0.5 * 0.2 / 0.6 * 2 * 3)


@pytest.mark.parametrize("sampler", [Sampler("ancestral_beta"), Sampler("dpm_solver", 20)])
def test_guidance_under_correlated_noise_moves_the_unobserved_neighbour(sampler):
    covariance = df.noise_covariance("ou", torch.tensor([0.0, 0.5]), 1.0)
    sigma = covariance.factor[0] @ covariance.factor[0].T
    diffusion = Diffusion(VP(), "white_noise", covariance)

    def loss(x0, t):
        return (1 - x0[:, 0]) ** 2 / (2 + 2 * diffusion.process.noise(t) ** 2)

    guided = df.self_guidance(diffusion, make_normal_denoiser(diffusion, sigma), loss)
    x = sampler.sample(diffusion, guided, make_randn(4000, 2))
    torch.testing.assert_close(x.mean(0).double(), sigma[0] / 2, atol=0.05, rtol=0)


def test_a_classifier_trained_on_noised_data_guides_to_its_class():
    diffusion, generator = Diffusion(Chain.quadratic(30), "v"), make_generator()
    side = torch.where(torch.rand(6000, 1, generator=generator) < 0.3, -1.0, 1.0)
    x0 = side + 0.4 * make_randn(6000, 1, seed=1)()
    slope, bias = torch.zeros(31, 1, requires_grad=True), torch.zeros(1, requires_grad=True)

    def log_probability(side):
        return lambda x, k: torch.nn.functional.logsigmoid(side * (slope[k] * x + bias))[:, 0]

    for _ in range(200):
        loss = df.auxiliary_loss(diffusion, log_probability(side), x0, generator)
        slope_gradient, bias_gradient = torch.autograd.grad(loss, (slope, bias))
        slope.data -= 60 * slope_gradient
        bias.data -= bias_gradient
    guided = df.auxiliary_guidance(diffusion, TWO_MODES.denoiser(diffusion), log_probability(-1))
    x = draw(diffusion, Sampler("ancestral_beta"), guided)
    assert normal(-1.0, 0.4).distance(x) < 0.06
    assert slope.grad is None


def test_conditions_are_dropped_by_whole_rows():
    kept = df.drop_condition(torch.ones(5000, 3), 0.2, make_generator(), blank=-1.0)
    assert kept.sum(1).unique().tolist() == [-3, 3]
    assert (kept < 0).float().mean() == pytest.approx(0.2, abs=0.02)
