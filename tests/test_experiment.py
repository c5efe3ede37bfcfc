import jax
import numpy as np
import oracles
import pytest

import gpjax_pde as gp


def test_log_likelihood_is_exact_under_jit_grad_and_vmap(write_config):
    experiment = gp.load(write_config(oracles.waves(40), "[parameters]\nbeta = 0.4"))
    free = {name: value for name, value in oracles.VALUES.items() if name != "beta"}
    steps = np.array([-1e-5, 0, 1e-5])
    exact = [
        oracles.log_likelihood({**oracles.VALUES, "D": 0.7 + h}, experiment.data) for h in steps
    ]
    batched = jax.vmap(jax.value_and_grad(lambda D: experiment.log_likelihood({**free, "D": D})))
    values, slopes = jax.jit(batched)(0.7 + steps)
    np.testing.assert_allclose(values, exact, rtol=1e-10)
    assert slopes[1] == pytest.approx((exact[2] - exact[0]) / 2e-5, rel=1e-6)
    with pytest.raises(gp.InputError, match=r"Missing: \[\]. Fixed or unknown: \['beta'\]"):
        experiment.log_likelihood(oracles.VALUES)


def test_a_likelihood_too_large_for_memory_names_the_alternative(root):
    overrides = {"data.simulate.points": 500_000, "inference.solver": "dense"}
    experiment = gp.load(root / "configs/simulated_pde.toml", overrides=overrides)
    with pytest.raises(gp.InputError, match="reduced_log_likelihood"):
        experiment.log_likelihood(oracles.VALUES)
    with pytest.raises(gp.InputError, match="GB"):
        experiment.run()


def test_the_reduced_likelihood_holds_in_its_ranges_only(write_config):
    experiment = gp.load(write_config(oracles.waves(200)))
    ranges = {name: (value, 1.5 * value) for name, value in oracles.VALUES.items()}
    approximate, random = (
        jax.jit(experiment.reduced_log_likelihood(ranges)),
        np.random.default_rng(0),
    )
    for _ in range(5):
        values = {name: random.uniform(*ends) for name, ends in ranges.items()}
        exact = oracles.log_likelihood(values, experiment.data)
        assert approximate(values) == pytest.approx(exact, abs=0.05)
    assert approximate({**values, "lengthscale_x": 1.0}) == -np.inf
    with pytest.raises(gp.InputError, match="Narrow them"):
        experiment.reduced_log_likelihood({**ranges, "lengthscale_x": (1e-3, 1.0)})


def test_the_equation_is_solved_from_f_alone(write_config):
    table = oracles.waves(200, noise=0.01)
    values = {**oracles.TRUTH, "amplitude": 1.5, "lengthscale_x": 2.0, "lengthscale_t": 2.5}
    result = gp.load(write_config(table[table.output == "mRNA"], oracles.fixed(values))).run()
    protein = table[table.output == "protein"]
    points = protein[["x", "t"]].to_numpy()
    mean, variance = result.predict("protein", points)
    exact, covariance = oracles.conditional(values, result.table.data, {"protein": points})
    np.testing.assert_allclose((mean, variance), (exact, np.diag(covariance)), atol=1e-7)
    assert (abs(mean - protein.value) < 4 * np.sqrt(variance + protein.variance)).all()


def test_progress_bars_do_not_change_the_draws(root, capsys):
    overrides = {"data.simulate.points": 10, "inference.draws": 50}
    experiment = gp.load(root / "configs/simulated_pde.toml", overrides=overrides)
    np.testing.assert_array_equal(
        experiment.run().draws["D"], experiment.run(progress=True).draws["D"]
    )
    assert "Sampling" in capsys.readouterr().err
