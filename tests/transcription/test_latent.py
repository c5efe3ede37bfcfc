"""The models that are not Gaussian, against brute-force integration over the hidden field."""

import gene_oracles
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special
import scipy.stats

import gpjax_pde as gp

HELD = {"basal": 0.5, "sensitivity": 1.5, "decay": 0.8, "amplitude": 1.3, "lengthscale": 2.0}
GENE = pd.DataFrame({"gene": "a", "t": [0.5, 1.5, 3.0, 4.0], "value": [0.9, 1.8, 1.5, 1.0]})
GRID = np.geomspace(0.02, 3, 25)


def rocke_durbin(values, true, sigma_mu, sigma_t):
    """Return each sample's likelihood, with the additive noise wide enough for a plain rule."""
    eta, weights = np.polynomial.hermite_e.hermegauss(30)
    residuals = (values[:, None] - true[..., None] * np.exp(sigma_mu * eta)) / sigma_t
    return (np.exp(-(residuals**2) / 2) @ weights / (2 * np.pi * sigma_t)).prod(-1)


def gaussian_samples(mean, covariance):
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(variances.clip(min=0)))[:, ::-1][:, :12]
    uniform = scipy.stats.qmc.Sobol(root.shape[1], seed=0).random(2**14)
    return mean + scipy.stats.norm.ppf(uniform) @ root.T


def check_posterior(result, name, likelihoods, prior, hidden, predicted):
    """Compare a parameter's mean and a hidden value's with weighted samples on `GRID`."""
    weights = likelihoods * (prior.pdf(GRID) * GRID)[:, None]
    weights /= weights.sum()
    row = result.summary["parameters"][name]
    assert result.sound
    assert row["mean"] == pytest.approx(
        GRID @ weights.sum(1), abs=4 * row["sd"] / row["ess_bulk"] ** 0.5
    )
    mean = weights.sum(0) @ hidden
    variance = weights.sum(0) @ (hidden - mean) ** 2
    assert predicted.mean[0] == pytest.approx(mean, abs=4 * (variance / 1000) ** 0.5)
    assert predicted.variance[0] == pytest.approx(variance, rel=4 * (2 / 1000) ** 0.5)


def saturated():
    """Return prior samples of the gene's rows and of f(2), by Simpson's rule on a fine grid."""
    t = np.linspace(0, 4, 81)
    f = gaussian_samples(0.0, 1.3**2 * np.exp(-0.5 * ((t[:, None] - t) / 2) ** 2))
    drive = np.exp(0.8 * t) * np.exp(f) / (1.7 + np.exp(f))
    x = 0.5 / 0.8 + 1.5 * np.exp(-0.8 * t) * scipy.integrate.cumulative_simpson(
        drive, x=t, initial=0
    )
    return x[:, [10, 30, 60, 80]], f[:, 40]


def test_michaelis_menten_with_rocke_durbin_noise(write_genes):
    settings = oracles.fixed({**HELD, "gamma": 1.7, "sigma_mu": 0.15, "c": 0.1})
    settings += 'sigma_t = { prior = "lognormal", median = 0.3, sigma = 0.4 }\n'
    settings += '[noise]\nkind = "rocke_durbin"'
    model = 'start = 0.0\nresponse = "michaelis_menten"'
    result = gp.load(write_genes(GENE, settings, model)).run()
    true, hidden = saturated()
    likelihoods = np.array([rocke_durbin(GENE.value.to_numpy() - 0.1, true, 0.15, s) for s in GRID])
    prior = scipy.stats.lognorm(0.4, scale=0.3)
    for output, time, values in (("activity", 2.0, hidden), ("a", 3.0, true[:, 2])):
        predicted = result.predict(output, [time], draws=1000)
        check_posterior(result, "sigma_t", likelihoods, prior, values, predicted)


@pytest.mark.parametrize("solver", ["dense", "reduced"])
def test_the_pde_with_rocke_durbin_noise(write_config, solver):
    table = oracles.waves(4, noise=0.8).assign(
        x=lambda r: r.x / 3, t=lambda r: r.t / 3, value=[2.5, 2, 1, -1]
    )
    settings = oracles.fixed(oracles.VALUES)
    settings += 'sigma_mu = { prior = "lognormal", median = 0.3, sigma = 0.4 }\n'
    settings += f'[noise]\nkind = "rocke_durbin"\n[inference]\nsolver = "{solver}"'
    experiment = gp.load(write_config(table, settings))
    points = {name: rows.points for name, rows in experiment.data.items()}
    true = gaussian_samples(0.0, oracles.covariance(oracles.VALUES, points, points))
    values = np.concatenate([rows.values for rows in experiment.data.values()])
    likelihoods = np.array([rocke_durbin(values, true, sigma_mu, 0.8) for sigma_mu in GRID])
    result = experiment.run()
    assert result.summary["solver"]["name"] == solver
    predicted = result.predict("protein", points["protein"][:1], draws=1000)
    prior = scipy.stats.lognorm(0.4, scale=0.3)
    check_posterior(result, "sigma_mu", likelihoods, prior, true[:, 0], predicted)


def test_laplace_becomes_the_gaussian_fit_as_the_multiplicative_noise_vanishes(write_genes):
    rows = gene_oracles.ragged()
    held = {name: value for name, value in gene_oracles.VALUES.items() if name != "decay[b]"}
    settings = oracles.fixed({**held, "sigma_mu": 1e-5})
    settings += '[noise]\nkind = "rocke_durbin"\n[inference]\nmethod = "mle"'
    summary = gp.load(write_genes(rows, settings)).run().summary
    best = scipy.optimize.minimize_scalar(
        lambda decay: -gene_oracles.log_likelihood({**held, "decay[b]": decay}, rows),
        bounds=(0.3, 2),
    )
    assert summary["parameters"]["decay[b]"]["estimate"] == pytest.approx(best.x, rel=1e-3)
    assert summary["log_likelihood"] == pytest.approx(-best.fun, abs=0.005)
    assert "Laplace" in summary["warnings"][0]


def test_laplace_is_near_the_integral_for_a_saturating_response(write_genes):
    settings = oracles.fixed({**HELD, "gamma": 1.7, "noise": 0.2})
    model = 'start = 0.0\nresponse = "michaelis_menten"'
    summary = gp.load(write_genes(GENE, settings, model)).run().summary
    logs = scipy.stats.norm(saturated()[0], 0.2).logpdf(GENE.value).sum(1)
    exact = scipy.special.logsumexp(logs) - np.log(len(logs))
    assert summary["log_likelihood"] == pytest.approx(exact, abs=0.2)
