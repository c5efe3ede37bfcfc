import gene_oracles as oracles
import jax
import numpy as np
import pandas as pd
import pytest
from oracles import fixed

import gpjax_pde as gp
from gpjax_pde.regulation import EXPRESSION
from gpjax_pde.solvers.basis import AxisBasis
from gpjax_pde.solvers.kinetics import Layout, ResponseTable

FREE_AMPLITUDE = '[parameters]\namplitude = { prior = "lognormal", median = 1, sigma = 1 }\n'


@pytest.mark.parametrize(("own_times", "initial"), [(False, None), (True, 0.4)])
def test_the_likelihood_is_exact_at_any_value(write_genes, own_times, initial):
    rows = oracles.ragged(own_times=own_times)
    model = "start = -0.5" + (f"\ninitial_activity = {initial}" if initial else "")
    experiment = gp.load(write_genes(rows, FREE_AMPLITUDE, model))
    compiled = jax.jit(jax.value_and_grad(experiment.log_likelihood))
    changes = [{"lengthscale": each} for each in (1.8, 300.0, 0.56, 0.5, 0.004)]
    changes += [
        {"decay[a]": d, "basal[a]": 2 * d, "sensitivity[a]": d + 1} for d in (1e-3, 60.0, 3e3)
    ]
    for change in changes:
        values = {**oracles.VALUES, **change}
        value, gradient = compiled(values)

        def exact(name, factor, values=values):
            return oracles.log_likelihood(
                {**values, name: values[name] * factor}, rows, -0.5, initial
            )

        assert float(value) == pytest.approx(exact("amplitude", 1), rel=1e-8)
        for name in ("lengthscale", "decay[a]", "sensitivity[b]"):
            slope = (exact(name, 1.001) - exact(name, 0.999)) / 0.002
            assert float(gradient[name] * values[name]) == pytest.approx(slope, rel=2e-4, abs=2e-3)


def test_rates_can_be_arrays_and_noise_can_be_given_for_some_genes(write_genes):
    rows = oracles.ragged().sort_values("gene")
    experiment = gp.load(write_genes(rows.assign(variance=rows.variance.mask(rows.gene == "b"))))
    arrays = {"basal": [0.6, 0.3, 2.0], "sensitivity": [0.4, 0.2, 0.9], "decay": [0.3, 1.6]}
    values = {k: np.array(v) for k, v in arrays.items()} | {"decay[b]": 0.7, "lengthscale": 1.8}
    rows["variance"] = rows.variance.mask(rows.gene == "b", 0.2**2)
    exact = oracles.log_likelihood({**oracles.VALUES, "amplitude": 1.0}, rows)
    assert float(jax.jit(experiment.log_likelihood)(values | {"noise": 0.2})) == pytest.approx(
        exact
    )
    with pytest.raises(gp.InputError, match="Give 1 number"):
        experiment.log_likelihood(values | {"noise": np.ones(3)})

    reduced = jax.jit(
        experiment.reduced_log_likelihood(
            dict.fromkeys([*arrays, "noise", "lengthscale"], (0.1, 5))
        )
    )
    assert float(reduced(values | {"noise": 0.2})) == pytest.approx(exact)
    assert reduced(values | {"noise": 6.0}) == -np.inf


def test_the_work_of_a_gradient_is_linear_in_the_genes(root):
    def work(genes):
        overrides = {"data.simulate.genes": genes}
        experiment = gp.load(root / "configs/simulated_transcription.toml", overrides=overrides)
        gradient = jax.jit(jax.grad(lambda solver, process: solver.log_likelihood(process), 1))
        process = experiment.model.process(experiment.table.truth)
        lowered = gradient.lower(experiment._exact.fine, process)
        return lowered.cost_analysis()["flops"], len(lowered.as_text().splitlines())

    (small, lines), (large, more_lines) = work(100), work(400)
    assert 2 * small < large <= 4 * small
    assert more_lines == lines


@pytest.mark.parametrize("solver", ["auto", "dense"])
def test_predictions_match_the_oracle_beyond_the_data_too(write_genes, solver):
    rows, times = oracles.ragged(), np.array([0.0, 3.3, 9.0, 14.0])
    settings = f'{fixed(oracles.VALUES)}[inference]\nsolver = "{solver}"\nbasis = 54'
    result = gp.load(write_genes(rows, settings, "initial_activity = 0.4")).run()
    at = pd.DataFrame({"gene": np.repeat(["activity", "b", "c"], 4), "t": np.tile(times, 3)})
    mean, covariance = oracles.conditional(
        oracles.VALUES, rows, at.assign(replicate="two"), 0.0, 0.4
    )
    for output, part in (("activity", slice(4)), ("b", slice(4, 8))):
        actual = result.predict(output, times, replicate="two")
        np.testing.assert_allclose(actual, (mean[part], np.diag(covariance)[part]), atol=1e-6)
    points, count = dict.fromkeys(at.gene, times), 20_000
    draws = np.hstack([*result.sample(jax.random.key(0), points, count, replicate="two").values()])
    sd = np.sqrt(np.diag(covariance).clip(min=0)) + 1e-5
    assert (abs(draws.mean(0) - mean) < 4 * sd / count**0.5).all()
    assert (abs(np.cov(draws.T) - covariance) < 6 * np.outer(sd, sd) / count**0.5).all()
    for arguments, message in (({}, "one, two|two, one"), ({"replicate": "one"}, "begin at t = 0")):
        with pytest.raises(gp.InputError, match=message):
            result.predict("a", [-1.0], **arguments)


def test_the_table_is_the_response_operator():
    axis, times = AxisBasis(5.0, 5.0, np.eye(24)[:, [0, 11, 23]], 0.0), np.array([0, 0.01, 3, 10])
    decays = np.array([1e-9, 0.05, 1, 30, 1e3])
    x, w = np.polynomial.legendre.leggauss(200)
    reach = np.minimum(times, 40 / decays[:, None])[..., None]
    lags = reach * (x + 1) / 2
    weights = reach * w / 2 * np.exp(-decays[:, None, None] * lags)
    exact = np.einsum("gtq,gtqk->gtk", weights, axis.evaluate(times[:, None] - lags, 0))
    error = ResponseTable.of(axis, times[None])(decays) - exact
    assert abs(error * (decays + 0.1)[:, None, None]).max() < 1e-9


@pytest.mark.parametrize("distinct", [3, 1000])
def test_a_layout_gives_each_point_its_own_cell_and_time(distinct):
    random = np.random.default_rng(0)
    points = random.integers([distinct, 2, 20], size=(300, 3)).astype(float)
    layout = Layout.of(points, 2, 20)
    assert len(np.unique(layout.cells)) == len(points)
    replicate, gene, slot = np.unravel_index(layout.cells, layout.shape)
    times = np.broadcast_to(layout.times, layout.shape[1:])[gene, slot]
    np.testing.assert_array_equal(np.column_stack([times, replicate, gene]), points)
    assert np.prod(layout.shape) < 4 * len(points)


def test_a_model_that_is_not_gaussian_has_no_exact_likelihood(root):
    for name in ("rocke_durbin", "michaelis_menten"):
        experiment = gp.load(root / f"configs/simulated_{name}.toml")
        with pytest.raises(gp.InputError, match=r"run\(\)"):
            experiment.log_likelihood(dict.fromkeys(experiment.parameters, 1.0))
        process = experiment.process(dict.fromkeys(experiment.parameters, 1.0))
        with pytest.raises(ValueError, match="Gaussian"):
            gp.DenseSolver({EXPRESSION: experiment.data[EXPRESSION]}).log_likelihood(process)
