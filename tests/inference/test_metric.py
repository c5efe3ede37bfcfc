import gene_oracles
import jax
import numpy as np
import scipy.linalg

import gpjax_pde as gp
from gpjax_pde.inference import metric
from gpjax_pde.inference.charts import GeneChart
from gpjax_pde.inference.modes import Mode
from gpjax_pde.inference.planning import objective


def test_the_block_metric_suits_blocks_plus_a_low_rank():
    random, genes = np.random.default_rng(0), 110
    roots, shared = random.normal(size=(genes, 3, 4)), random.normal(size=(3 * genes, 2))
    blocks = scipy.linalg.block_diag(*roots @ roots.mT)
    order = random.permutation(3 * genes)
    covariance = (blocks + shared @ shared.T)[np.ix_(order, order)]
    block = metric.as_metric(covariance, [str(at // 3) for at in order])
    assert sum(leaf.size for leaf in jax.tree.leaves(block)) < covariance.size / 4
    used = metric.for_blackjax(jax.device_put(block))
    applied = np.asarray(jax.jit(jax.hessian(used.kinetic_energy))(np.zeros(3 * genes)))
    ratios = scipy.linalg.eigvalsh(applied, covariance)
    assert 0.8 < ratios.min() < ratios.max() < 1.25
    # The momenta must follow the kinetic energy, or the sampler would be wrong.
    keys = jax.random.split(jax.random.key(0), 4000)
    momenta = jax.vmap(used.sample_momentum, (0, None))(keys, np.zeros(3 * genes))
    white = np.asarray(momenta) @ np.linalg.cholesky(applied)
    assert abs(white.T @ white / 4000 - np.eye(3 * genes)).max() < 7 / 4000**0.5


def test_the_chart_carries_the_density_and_the_mode_over(write_genes):
    settings = (
        '[parameters]\n"decay[b]" = 0.7\n"basal[c]" = { prior = "normal", mean = 1, sigma = 3 }'
    )
    settings += '\n[inference]\nmethod = "map"'
    fit = gp.load(write_genes(gene_oracles.ragged(), settings)).run().fit
    position, identity = fit.positions[0, 0], np.eye(fit.positions.size)
    chart = GeneChart.at(fit.target, mode := Mode(position, 0.0, identity, True))
    moved = chart.mode(mode)
    assert (chart.swings.sum(), chart.levels.sum()) == (2, 1)

    def restore(u):
        return chart.restore({"position": u, "lp": 0.0})

    np.testing.assert_allclose(restore(moved.position)["position"], position)
    slopes = (restore(moved.position + 1e-7 * identity)["position"] - position).T / 1e-7
    np.testing.assert_allclose(slopes @ moved.covariance @ slopes.T, identity, atol=1e-6)
    value, gradient = jax.jit(jax.value_and_grad(lambda u: chart(u)))(moved.position)
    exact = objective(fit.target)(position)[0] + np.linalg.slogdet(slopes).logabsdet
    np.testing.assert_allclose(
        [value, exact], chart.objective(objective(fit.target))(moved.position)[0]
    )
    np.testing.assert_allclose(
        gradient, chart.objective(objective(fit.target))(moved.position)[1], atol=1e-8
    )
