import torch
from torch.testing import assert_close

from avsr_torch.features.projections import LDA, PCA, Standardise


def fitted(module, values, *labels):
    """Learned from two batches, whose statistics are added."""
    halves = [
        module.statistics(values[part], *(each[part] if torch.is_tensor(each) else each for each in labels))
        for part in (slice(100), slice(100, None))
    ]
    module.update({key: halves[0][key] + halves[1][key] for key in halves[0]})
    return module


def test_standardising_survives_a_large_mean_and_a_constant_feature():
    torch.manual_seed(0)
    values = torch.stack([1e4 + torch.randn(5000), 1e-3 * torch.randn(5000), torch.full((5000,), 0.1)], 1)
    standard = fitted(Standardise(3), values)(values)
    assert_close(standard.mean(0), torch.zeros(3), atol=1e-3, rtol=0)
    assert_close(standard.std(0), torch.tensor([1.0, 1.0, 0.0]), atol=1e-3, rtol=0)


def test_pca_agrees_with_the_singular_value_decomposition():
    torch.manual_seed(0)
    values = torch.randn(400, 6) @ torch.randn(6, 6) + 5
    left, singular, _ = torch.linalg.svd(values - values.mean(0), full_matrices=False)
    assert_close(fitted(PCA(6, 2), values)(values).abs(), (left * singular)[:, :2].abs(), atol=1e-3, rtol=0)


def test_lda_finds_the_direction_that_separates_and_not_the_widest():
    torch.manual_seed(0)
    classes = torch.arange(4000) % 2
    wide = 10 * torch.randn(4000)
    values = torch.stack([wide, torch.zeros(4000), 0.1 * torch.randn(4000) + classes], 1)
    projected = fitted(LDA(3, 1), values, classes, 3)(values)[:, 0]
    assert torch.equal(projected > 0, classes == 1)
