import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from plumecast.diffusion import VE, VP, Angle, Chain, Diffusion, Sampler, SubVP, noise_covariance
from plumecast.errors import InputError
from tests.diffusion.exact import make_generator, make_randn, normal

PREDICTIONS = ["noise", "data", "v", "score", "white_noise"]


def test_targets_follow_their_definitions():
    chain, t = Chain((0.36,)), torch.tensor([1])
    x0, noise = torch.tensor([[2.0]]), torch.tensor([[3.0]])
    assert Diffusion(chain).diffuse(x0, t, noise).item() == pytest.approx(0.8 * 2 + 0.6 * 3)
    targets = [Diffusion(chain, kind).target(x0, t, noise).item() for kind in PREDICTIONS]
    assert targets == pytest.approx([3, 2, 0.8 * 3 - 0.6 * 2, -3 / 0.6, 3])


@given(
    st.sampled_from([Chain.cosine(30), VP(), SubVP(), VE()]),
    st.sampled_from(PREDICTIONS),
    st.sampled_from(PREDICTIONS),
    st.sampled_from(["white", "ou"]),
)
def test_any_prediction_converts_to_any_other(process, source_kind, target_kind, kind):
    covariance = noise_covariance(kind, torch.arange(3), 2.0)
    diffusion = Diffusion(process, source_kind, covariance)
    randn = make_randn(8, 2, 3, dtype=torch.float64)
    x0, noise = randn(), randn()
    t = diffusion.draw_times(x0, make_generator())
    x, output = diffusion.diffuse(x0, t, noise), diffusion.target(x0, t, noise)
    expected = Diffusion(process, target_kind, covariance).target(x0, t, noise)
    torch.testing.assert_close(diffusion.convert(output, x, t, target_kind), expected)


@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("process", [Chain.linear(50), SubVP(), VE()])
def test_weightings_measure_the_same_error_for_every_prediction(process, prediction):
    diffusion, randn = Diffusion(process, prediction), make_randn(6, 2, dtype=torch.float64)
    x0, noise, noise_error = randn(), randn(), randn()
    t = diffusion.draw_times(x0, make_generator())

    def denoiser(x, t):
        return Diffusion(process).convert(noise + noise_error, x, t, prediction)

    def errors(weighting):
        return diffusion.squared_errors(denoiser, x0, t, noise, weighting)

    signal, sigma = process.signal(t)[:, None], process.noise(t)[:, None]
    plain = {"data": (sigma / signal) ** 2, "v": 1 + (sigma / signal) ** 2}.get(prediction, 1)
    torch.testing.assert_close(errors("noise"), noise_error**2)
    torch.testing.assert_close(errors("plain"), plain * noise_error**2)
    score_error = (noise_error / sigma) ** 2
    torch.testing.assert_close(
        errors("likelihood"), process.variance_rate(t)[:, None] * score_error
    )


def test_the_exact_denoiser_has_the_known_smallest_loss():
    diffusion, x0 = Diffusion(Angle(), "data"), make_randn(20_000, 1)()
    loss = diffusion.loss(normal(0.0, 1.0).denoiser(diffusion), x0, make_generator(1))
    assert loss == pytest.approx(0.5, abs=0.02)  # The mean of sin² over the angle.


def test_masked_entries_reach_neither_loss_nor_gradient():
    diffusion, weight = Diffusion(VP(), "data"), torch.tensor(0.0, requires_grad=True)
    x0 = torch.tensor([[1.0, torch.nan], [3.0, 50.0]])
    loss = diffusion.loss(
        lambda x, t: weight * x, x0, make_generator(), mask=torch.tensor([[True, False]])
    )
    loss.backward()
    assert loss.item() == 5
    assert weight.grad.isfinite()
    assert diffusion.loss(lambda x, t: x, x0, make_generator(), mask=torch.zeros(2, 2)) == 0


def test_explicit_noise_is_used_unchanged():
    noise = torch.full((4, 3), 2.0)
    assert (
        Diffusion(VP()).loss(lambda x, t: 0 * x, torch.ones(4, 3), make_generator(), noise=noise)
        == 4
    )


@pytest.mark.parametrize(("process", "dtype"), [(Chain.linear(9), torch.long), (VP(), torch.float)])
def test_training_gives_a_time_to_each_row_and_sampling_shares_one(process, dtype):
    diffusion, recorded, before = Diffusion(process), [], torch.get_rng_state()

    def denoiser(x, t):
        recorded.append((t.shape, t.dtype))
        return x

    diffusion.loss(denoiser, torch.ones(5, 2), make_generator())
    Sampler("ancestral", 3).sample(diffusion, denoiser, make_randn(5, 2))
    assert recorded == [((5,), dtype)] + [((1,), dtype)] * 3
    assert torch.equal(torch.get_rng_state(), before)


def test_training_a_denoiser_recovers_the_data():
    diffusion = Diffusion(Chain.cosine(10), "v")
    generator = make_generator()
    randn = make_randn(512, 1, seed=1)
    table = torch.zeros(11, 2, requires_grad=True)

    def denoiser(x, k):
        return table[k, :1] * x + table[k, 1:]

    for rate in torch.linspace(3, 0.1, 150).tolist():
        loss = diffusion.loss(denoiser, 1 + 0.8 * randn(), generator)
        table.data -= rate * torch.autograd.grad(loss, table)[0]
    x = Sampler("ancestral_beta").sample(diffusion, denoiser, make_randn(4000, 1)).detach()
    assert x.mean() == pytest.approx(1, abs=0.06)
    assert x.std() == pytest.approx(0.8, abs=0.06)


def test_unknown_or_unusable_settings_raise():
    with pytest.raises(InputError, match="choose from"):
        Diffusion(VP(), "epsilon")
    with pytest.raises(InputError, match="pure noise"):
        Diffusion(Angle(), "noise")
    with pytest.raises(InputError, match="weighting"):
        Diffusion(VP()).loss(lambda x, t: x, torch.ones(1, 1), make_generator(), weighting="snr")
