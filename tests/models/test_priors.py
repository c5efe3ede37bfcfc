import numpy as np
import pytest
from scipy import linalg, stats

from gpjax_pde.models import priors
from gpjax_pde.models.parameters import ParameterSpace

CASES = [
    (priors.LogNormal(2.0, 0.7), stats.lognorm(0.7, scale=2.0)),
    (priors.Normal(-1.0, 3.0), stats.norm(-1.0, 3.0)),
    (priors.PositiveNormal(2.0), stats.halfnorm(scale=2.0)),
    (priors.PositiveNormal(2.0, mean=1.0), stats.truncnorm(-0.5, np.inf, 1.0, 2.0)),
    (priors.Gamma(2.0, 3.0), stats.gamma(2.0, scale=1 / 3)),
    (priors.InverseGamma(2.0, 3.0), stats.invgamma(2.0, scale=3.0)),
    (priors.Uniform(-1.0, 4.0), stats.uniform(-1.0, 5.0)),
    (priors.LogNormal(2.0, 0.7, signed=1.0), stats.johnsonsu(0, 1 / 0.7, scale=4.0)),
]


@pytest.mark.parametrize(("prior", "exact"), CASES)
def test_the_density_is_scipys_times_the_jacobian(prior, exact):
    free = np.linspace(-2, 2, 9)
    jacobian = (prior.constrain(free + 1e-5) - prior.constrain(free - 1e-5)) / 2e-5
    offset = prior.log_density(free) - exact.logpdf(prior.constrain(free)) - np.log(jacobian)
    assert np.ptp(offset) < 1e-8
    assert [prior.unconstrain(float(v)) for v in prior.constrain(free)] == pytest.approx(free)
    assert 0.2 < exact.cdf(prior.typical()) < 0.8
    spread = [prior.unconstrain(value) for value in exact.ppf((np.arange(20_000) + 0.5) / 20_000)]
    assert prior.moments() == pytest.approx((np.mean(spread), np.std(spread)), abs=2e-3)


def test_a_space_keeps_each_name_with_its_prior():
    free = {f"p{at}": prior for at, (prior, _) in enumerate(CASES * 2)}
    space = ParameterSpace({"held": 5.0, **free})
    position = np.random.default_rng(0).normal(size=len(free))
    values = {name: float(value) for name, value in space.constrain(position).items()}
    pairs = list(zip(free.items(), position, strict=True))
    assert values == pytest.approx(
        {"held": 5.0} | {k: float(p.constrain(u)) for (k, p), u in pairs}
    )
    assert space.log_prior(position) == pytest.approx(sum(p.log_density(u) for (_, p), u in pairs))
    assert space.position(values) == pytest.approx(position)
    assert space.position({"p6": 100.0})[6] == 0


@pytest.mark.parametrize("freedom", [None, 5.0])
def test_a_pooled_prior_is_a_common_factor_and_a_scatter(freedom):
    medians = np.array([0.5, 2.0, 1.0, 3.0])
    settings = {f"decay[{at}]": priors.Pooled(m, 0.7, 1.5, freedom) for at, m in enumerate(medians)}
    space = ParameterSpace(settings | {"basal[0]": priors.Pooled(1.0, 3.0, 4.0, freedom)})
    positions = np.random.default_rng(0).normal(size=(5, 5))
    logs = positions[:, :4] - np.log(medians)
    if freedom is None:
        exact = stats.multivariate_normal(cov=0.7**2 * np.eye(4) + 1.5**2).logpdf(logs)
    else:
        scatter = stats.multivariate_t(shape=0.7**2 * np.eye(3), df=freedom)
        exact = stats.norm(0, np.hypot(1.5, 0.7 / 2)).logpdf(logs.mean(1))
        exact += scatter.logpdf(logs @ linalg.helmert(4).T)
    exact += stats.norm(0, 5).logpdf(positions[:, 4])
    assert np.ptp([space.log_prior(each) for each in positions] - exact) < 1e-12
