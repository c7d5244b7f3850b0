import pytest
import torch
from torch.distributions import MultivariateNormal

from avsr_torch.emissions import GaussianMixture

both = pytest.mark.parametrize("covariance", ["diagonal", "full"])


@pytest.fixture(autouse=True, params=["kernels", "products", "products in float64"])
def path(request, monkeypatch):
    """Run as on the CPU without gradients, as on the CPU with them, and as on any other device."""
    torch.manual_seed(0)
    if request.param == "products in float64":
        monkeypatch.setattr("avsr_torch.emissions.gaussian.can_inspect", lambda _: False)
    with torch.set_grad_enabled(request.param != "kernels"):
        yield


def random_mixture(covariance, states=5, dim=3, mixtures=2):
    model = GaussianMixture(states, dim, mixtures, covariance)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.5)
    return model


def component_scores(model, features):
    """[B, T, P, M] by torch.distributions, in float64."""
    matrices = model.covariances if model.covariance == "full" else model.covariances.diag_embed()
    normal = MultivariateNormal(model.means.double(), matrices.double())
    return normal.log_prob(features.double()[:, :, None, None]) + model.weights.double().log()


def weighted_moments(shares, features, covariance):
    squares = "btpm,btd,bte->pmde" if covariance == "full" else "btpm,btd,btd->pmd"
    return {
        "counts": shares.sum((0, 1)),
        "sums": torch.einsum("btpm,btd->pmd", shares, features),
        "squares": torch.einsum(squares, shares, features, features),
    }


def fitted(features, occupancy, covariance, **options):
    model = GaussianMixture(occupancy.shape[2], features.shape[2], covariance=covariance)
    model.update(model.statistics(features, occupancy), **options)
    return model


def variances(model):
    return model.covariances.diagonal(dim1=2, dim2=3) if model.covariance == "full" else model.covariances


@both
@pytest.mark.parametrize(("dim", "mixtures"), [(1, 1), (1, 2), (4, 3), (15, 1), (16, 2), (35, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_and_moments_are_right_at_sizes_that_fill_no_vector(covariance, dim, mixtures, dtype):
    model = random_mixture(covariance, states=3, dim=dim, mixtures=mixtures).double()
    for parameter in model.parameters():
        parameter.data = (parameter.data / dim**0.5).float().double()
    features, occupancy = torch.randn(2, 67, dim).double(), torch.rand(2, 67, 3).double()
    each = component_scores(model, features)
    expected = each.logsumexp(3), weighted_moments(each.softmax(3) * occupancy[..., None], features, covariance)
    model, features = model.to(dtype), features.to(dtype)
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    actual = model(features).double(), model.statistics(features, occupancy)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("component", [0, 1])
def test_a_nan_parameter_shows_and_a_weight_of_zero_does_not(component):
    model, features = random_mixture("diagonal", states=2), torch.randn(1, 3, 3)
    model.logits.data[0, component] = -torch.inf
    expected = component_scores(model, features).logsumexp(3).float()
    model.means.data[1, component, 0] = torch.nan
    assert model(features)[..., 1].isnan().all()
    torch.testing.assert_close(model(features, torch.tensor([[0]])), expected[..., :1])


@both
@pytest.mark.parametrize(("dim", "mixtures"), [(1, 1), (2, 3), (3, 2), (6, 1)])
@torch.enable_grad()
def test_scores_and_gradients_match_torch_distributions(covariance, dim, mixtures):
    model = random_mixture(covariance, dim=dim, mixtures=mixtures).double()
    features = torch.randn(2, 7, dim, dtype=torch.float64, requires_grad=True)
    scores, expected = model(features), component_scores(model, features).logsumexp(3)
    torch.testing.assert_close(scores, expected)
    inputs, weights = [features, *model.parameters()], torch.randn_like(scores)
    torch.testing.assert_close(
        torch.autograd.grad(scores, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


@both
@pytest.mark.parametrize("shape", [(2, 9, 3), (7, 3000, 40), (2, 9000, 40), (3, 0, 4), (0, 5, 4)])
def test_columns_select_each_sequences_own_states(covariance, shape):
    batch, length, count = shape
    model, features = random_mixture(covariance, states=11), torch.randn(batch, length, 3)
    columns = torch.randint(11, (batch, count))
    expected = model(features).gather(2, columns[:, None].expand(shape))
    torch.testing.assert_close(model(features, columns), expected, atol=1e-4, rtol=1e-5)


@both
@pytest.mark.parametrize("offsets", [(1e4, 1e4), (-1e4, 1e4)])
def test_scores_do_not_cancel_far_from_zero(covariance, offsets):
    model, offsets = random_mixture(covariance, states=2), torch.tensor(offsets)
    model.assign(means=model.means + offsets[:, None, None])
    features = torch.randn(2, 50, 3) + offsets[:, None, None]
    torch.testing.assert_close(
        model(features), component_scores(model, features).logsumexp(3).float(), atol=1e-4, rtol=1e-5
    )


@both
def test_autocast_and_reduced_matmul_precision_change_nothing(covariance):
    model, features = random_mixture(covariance, states=40, dim=12), torch.randn(2, 300, 12)
    expected = model(features)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(features), expected)
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(model(features), expected, atol=1e-3, rtol=1e-5)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16])
def test_narrow_and_strided_features_are_scored_in_float32_and_left_alone(dtype):
    model, features = random_mixture("diagonal"), torch.randn(3, 8, 2).to(dtype).permute(2, 1, 0)
    before = features.clone()
    torch.testing.assert_close(model(features), model(features.float().contiguous()))
    assert torch.equal(features, before)


@both
def test_nan_padding_scores_nan_and_stays_out_of_the_gradients(covariance):
    model, features = random_mixture(covariance), torch.randn(1, 6, 3)
    features[0, 4], features[0, 5, 1] = torch.nan, torch.inf
    assert model(features).isnan().all(2).tolist() == [4 * [False] + 2 * [True]]
    with torch.enable_grad():
        totals = model(features)[:, :4].sum(), model(features[:, :4]).sum()
    torch.testing.assert_close(*(torch.autograd.grad(total, list(model.parameters())) for total in totals))


@both
@pytest.mark.parametrize("density", [1.0, 0.02, 0.0])
@pytest.mark.parametrize("subset", [False, True])
def test_statistics_are_the_weighted_moments(covariance, density, subset):
    model, features = random_mixture(covariance, states=9).double(), torch.randn(3, 2000, 3).double()
    columns = torch.randint(9, (3, 6)) if subset else torch.arange(9).expand(3, 9)
    occupancy = torch.rand(3, 2000, columns.shape[1]).double() * (torch.rand(3, 2000, columns.shape[1]) < density)
    occupancy[1, 1500:] = 0
    spread = torch.zeros(3, 2000, 9).double().scatter_add(2, columns[:, None].expand_as(occupancy), occupancy)
    shares = component_scores(model, features).softmax(3) * spread[..., None]
    expected = weighted_moments(shares, features, covariance)
    features[1, 1500:] = torch.nan
    torch.testing.assert_close(model.statistics(features, occupancy, columns if subset else None), expected)


@both
def test_results_do_not_depend_on_the_number_of_threads(covariance):
    model, features, occupancy = random_mixture(covariance), torch.randn(3, 4000, 3), torch.rand(3, 4000, 5)
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            results.append((model(features), model.statistics(features, occupancy)))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results)


@both
def test_update_recovers_unit_variance_at_mean_1e4(covariance):
    features = torch.randn(1, 5000, 2) + 1e4
    model = fitted(features, torch.ones(1, 5000, 1), covariance)
    torch.testing.assert_close(variances(model)[0, 0], features[0].double().var(0, correction=0).float())


@both
@pytest.mark.parametrize("value", [0.0, 0.1, 1e4])
def test_a_constant_feature_does_not_tell_states_apart(covariance, value):
    features = torch.randn(1, 500, 2)
    features[..., 1] = value
    occupancy = torch.rand(1, 500, 3)
    scores = fitted(features, occupancy, covariance)(features + torch.tensor([0, 0.5]))
    expected = fitted(features[..., :1], occupancy, covariance)(features[..., :1])
    torch.testing.assert_close(scores.log_softmax(2), expected.log_softmax(2), atol=1e-4, rtol=0)


@both
def test_digital_silence_is_floored_relative_to_the_data(covariance):
    features = torch.cat([torch.zeros(1, 100, 2), 30 * torch.randn(1, 100, 2)], 1)
    model = fitted(features, torch.eye(2).repeat_interleave(100, 0)[None], covariance, variance_floor=0.01)
    torch.testing.assert_close(variances(model)[0, 0], 0.01 * features[0].var(0, correction=0))


@both
def test_prior_count_shrinks_towards_the_pooled_variance(covariance):
    features = torch.tensor([-1.0, 1.0, 7.0, 13.0]).view(1, 4, 1)
    model = fitted(features, torch.eye(2).repeat_interleave(2, 0)[None], covariance, prior_count=2)
    torch.testing.assert_close(variances(model).flatten(), torch.tensor([(1 + 5) / 2, (9 + 5) / 2]))


@both
def test_unvisited_states_and_starved_components_stay_usable(covariance):
    model, features = random_mixture(covariance, states=2), torch.randn(1, 200, 3)
    with torch.no_grad():
        model.means[0, 1] = 500
    before = model(features)
    model.update(model.statistics(features, torch.tensor([1.0, 0.0]).expand(1, 200, 2)))
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert (model.means[0, 1] == 500).all()
    torch.testing.assert_close(model(features)[..., 1], before[..., 1])


@both
def test_splitting_keeps_the_mean_and_the_total_weight(covariance):
    model = random_mixture(covariance)
    grown = model.split(5)
    torch.testing.assert_close(grown.logits.logsumexp(1), model.logits.logsumexp(1))
    torch.testing.assert_close(*[(m.weights[..., None] * m.means).sum(1) for m in (grown, model)])


@both
def test_splitting_lets_em_find_the_modes(covariance):
    features = torch.randn(1, 600, 2) + 4 * torch.tensor([-1.0, 1.0]).repeat(300)[:, None]
    occupancy = torch.ones(1, 600, 1)
    single = fitted(features, occupancy, covariance)
    model = single.split(2)
    for _ in range(150 if covariance == "full" else 20):
        model.update(model.statistics(features, occupancy))
    assert model(features).mean() > single(features).mean() + 0.5


@both
def test_samples_have_their_states_mean_and_covariance(covariance):
    model = random_mixture(covariance, states=2)
    frames = model.sample(torch.tensor([[0], [1]]).expand(2, 100_000))
    matrices = model.covariances if covariance == "full" else model.covariances.diag_embed()
    second = torch.einsum("pm,pmde->pde", model.weights, matrices + model.means[..., None] * model.means[:, :, None])
    torch.testing.assert_close(frames.mean(1), (model.weights[..., None] * model.means).sum(1), atol=0.03, rtol=0)
    torch.testing.assert_close(frames.mT @ frames / 100_000, second, atol=0.05, rtol=0.02)


@both
@pytest.mark.parametrize("count", [1, 2, 40])
def test_initialize_copes_with_fewer_distinct_frames_than_components(covariance, count):
    model, frames = GaussianMixture(3, 2, 2, covariance), (50.0 + torch.arange(count) % 2)[:, None].expand(-1, 2)
    model.initialize(frames)
    assert model(frames[None]).isfinite().all()
    assert ((model.means - 50.5).abs() <= 0.5).all()


@both
def test_assign_round_trips(covariance):
    source, model, features = random_mixture(covariance), GaussianMixture(5, 3, 2, covariance), torch.randn(1, 4, 3)
    model.assign(source.means, source.covariances, source.weights)
    torch.testing.assert_close(model(features), source(features))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(torch.zeros(4, 3)), r"\[B, T, 3\], got \[4, 3\]"),
        (lambda m: m(torch.zeros(1, 4, 3), torch.tensor([[0, 5]])), r"0\.\.4, got 0\.\.5"),
        (lambda m: m(torch.zeros(2, 4, 3), torch.tensor([0, 1])), r"\[2, K\]"),
        (lambda m: m(torch.zeros(1, 4, 3, device="meta")), "cpu, got meta"),
        (lambda m: m.statistics(torch.zeros(1, 4, 3), torch.ones(1, 4, 2)), r"\[1, 4, 5\], got \[1, 4, 2\]"),
        (lambda m: m.update(m.statistics(torch.full((1, 4, 3), torch.nan), torch.ones(1, 4, 5))), "finite"),
        (lambda m: m.update(m.statistics(torch.ones(1, 4, 3), torch.full((1, 4, 5), torch.nan))), "finite"),
        (lambda m: m.assign(covariances=torch.zeros(5, 2, 3)), "positive"),
        (lambda m: m.split(1), "2 components into 1"),
        (lambda m: GaussianMixture(2, 3, covariance="diag"), "'diagonal' or 'full', got 'diag'"),
        (lambda m: GaussianMixture(0, 3), "num_states must be a positive integer"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_mixture("diagonal"))
