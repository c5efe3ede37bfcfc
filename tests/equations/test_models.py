import jax
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.stats
import sympy

import gpjax_pde as gp
from gpjax_pde.solvers.reduced import ReducedSolver
from gpjax_pde.solvers.selection import Ranking

WRITTEN_OUT = """kind = "equations"
axes = ["x", "t"]
outputs = { protein = "u", mRNA = "-D * diff(u, x, 2) + alpha * diff(u, t) + beta * u" }"""
x, t, y, s = sympy.symbols("x t y s")


def test_the_preset_is_its_equations(write_config):
    preset = gp.load(write_config(oracles.waves(40)))
    written = gp.load(write_config(oracles.waves(40), model=WRITTEN_OUT))
    assert written.config.parameters == preset.config.parameters
    exact = oracles.log_likelihood(oracles.VALUES, preset.data)
    assert jax.jit(written.log_likelihood)(oracles.VALUES) == pytest.approx(exact, rel=1e-10)


def test_a_delay_moves_the_mrna_rows(write_config):
    experiment = gp.load(write_config(oracles.waves(40), "[parameters]\ndelay = 0.6"))
    rows = experiment.data["mRNA"]
    moved = gp.Observations(rows.points + np.array([0, 0.6]), rows.values, rows.variances)
    exact = oracles.log_likelihood(oracles.VALUES, {**experiment.data, "mRNA": moved})
    assert jax.jit(experiment.log_likelihood)(oracles.VALUES) == pytest.approx(exact, rel=1e-10)


def test_knirps_has_a_delay_of_eight_minutes(root, knirps_table):
    delay = {"prior": "lognormal", "median": 2.0, "sigma": 1.0}
    overrides = {"parameters.delay": delay, "inference.method": "map"}
    result = gp.load(root / "configs/knirps.toml", data=knirps_table, overrides=overrides).run()
    assert result.fit.solver["name"] == "reduced"
    found = [result.draws[name].item() for name in ("delay", "D", "alpha", "beta")]
    assert found == pytest.approx([8.0, 0.084, 7.6, 0.767], rel=0.01)


def test_two_fields_with_means_sources_and_varying_coefficients_match_sympy():
    random = np.random.default_rng(0)
    points, values = random.uniform(0, 2, (2, 6, 2)), random.normal(size=(2, 6))
    outputs = {"f": "diff((k + x) * diff(u, x), x) - k * v + sin(k * t)", "g": "u / 2 + x * v"}
    model = {"axes": ["x", "t"], "fields": ["u", "v"], "outputs": outputs}
    scales = {"amplitude": 1.2, "lengthscale_x": 0.9, "lengthscale_t": 1.4}
    experiment = gp.from_arrays(
        model,
        {name: (P, v, 0.1) for name, P, v in zip(outputs, points, values, strict=True)},
        parameters={**scales, "amplitude[v]": 0.5, "mean[v]": 3.0},
    )
    operators = [
        (lambda e, x: ((0.7 + x) * e.diff(x)).diff(x), lambda e, x: -0.7 * e),
        (lambda e, x: e / 2, lambda e, x: x * e),
    ]
    base = sympy.exp(-(((x - y) / 0.9) ** 2 + ((t - s) / 1.4) ** 2) / 2)

    def block(i, j):
        pairs = zip((1.2, 0.5), operators[i], operators[j], strict=True)
        formula = sum(size**2 * a(b(base, y), x) for size, a, b in pairs)
        return sympy.lambdify([x, t, y, s], formula)(*points[i].T[:, :, None], *points[j].T)

    K = np.block([[block(i, j) for j in (0, 1)] for i in (0, 1)]) + 0.1 * np.eye(12)
    mean = [*(np.sin(0.7 * points[0, :, 1]) - 2.1), *(3 * points[1, :, 0])]
    exact = scipy.stats.multivariate_normal(mean, K).logpdf(values.ravel())
    assert jax.jit(experiment.log_likelihood)({"k": 0.7}) == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize(
    ("output", "constraints"),
    [
        ("delay(diff(u, t) + k * u, t, k) + 3", []),
        ("diff(u, t) + delay(u, t, k) * cos(x) - sin(k * x)", []),
        ("k * u", [{"equation": "diff(u, x) = k * t", "at": {"x": 0.0}}]),
    ],
)
def test_the_reduced_solver_matches_the_dense_one(output, constraints):
    random = np.random.default_rng(0)
    data = {k: (random.uniform(0, 2, (30, 2)), random.normal(5, 1, 30), 0.5) for k in "uf"}
    model = {"axes": ["x", "t"], "outputs": {"u": "u", "f": output}, "constraints": constraints}
    experiment = gp.from_arrays({**model, "jitter": 1e-4}, data, parameters={"mean": 4.0})
    model = experiment.model.collocated([1, 8]) if constraints else experiment.model
    values = {"k": 0.4, "amplitude": 1.1, "lengthscale_x": 1.5, "lengthscale_t": 1.2, "mean": 4.0}
    process = jax.device_get(jax.jit(type(model).process)(model, values))
    ranking = Ranking(experiment.data, [process])
    reduced = ReducedSolver.gather(
        ranking.condensed, ranking.basis(ranking.size_for(1e-7)), process
    )

    @jax.jit
    def answers(solver):
        of = jax.value_and_grad(lambda v: solver.log_likelihood(model.process(v)))
        held_out = solver.held_out(process, experiment.data, np.arange(60))
        return of(values), solver.condition(process).moments("f", data["u"][0]), held_out

    both = (jax.tree.leaves(answers(each)) for each in (reduced, gp.DenseSolver(experiment.data)))
    for ours, exact in zip(*both, strict=True):
        np.testing.assert_allclose(ours, exact, atol=2e-3)


def test_default_priors_follow_the_units():
    def medians(length, time, size):
        points = np.random.default_rng(0).uniform(1, 2, (20, 2))
        constraints = [
            {"equation": "diff(u, t) + v * diff(u, x) = D * diff(u, x, 2) + A * sin(w * t)"},
            {"equation": "D * diff(u, x) = h * (delay(u, lag) - outside)", "at": {"x": length}},
        ]
        model = {"axes": ["x", "t"], "constraints": constraints}
        experiment = gp.from_arrays(model, {"u": (points * [length, time], size * points[:, 0])})
        return {name: prior.typical() for name, prior in experiment.space.priors.items()}

    L, T, U = 1e-3, 60.0, 1e6
    units = {"v": L / T, "D": L**2 / T, "A": U / T, "w": 1 / T, "h": L / T, "lag": T, "outside": U}
    units |= {"amplitude": U, "lengthscale_x": L, "lengthscale_t": T, "noise[u]": U}
    assert medians(L, T, U) == pytest.approx({k: units[k] * v for k, v in medians(1, 1, 1).items()})


def test_a_kernels_terms_have_their_own_parameters():
    model = {"axes": ["x", "t"], "kernel": "matern52(x) * periodic(t) + rbf(t)"}
    data = {"u": (np.eye(2), [1.0, 2.0], 0.1)}
    experiment = gp.from_arrays(model, data, parameters={"period_t": 2.0})
    names = "amplitude", "amplitude_2", "lengthscale_x", "lengthscale_t", "lengthscale_t_2"
    assert experiment.parameters == names
    kernel = experiment.process(dict(zip(names, [1.5, 0.5, 1.0, 0.8, 3.0], strict=True))).kernel
    rough = (1 + 5**0.5 + 5 / 3) * np.exp(-(5**0.5))
    expected = 1.5**2 * rough + 0.25 * np.exp(-0.5 * (2 / 3) ** 2)
    assert kernel([0.0, 0.0], [1.0, 2.0]) == pytest.approx(expected)


def test_a_stray_column_of_numbers_is_refused_by_name(write_config):
    table = oracles.waves(10).assign(id=range(10), remark="fine", Depth=0.5)
    with pytest.raises(gp.InputError, match=r"column 'Depth'.*axes.*ignore"):
        gp.load(write_config(table, model=WRITTEN_OUT))
    assert gp.load(write_config(table, 'ignore = ["depth"]', WRITTEN_OUT)).table.warnings


def test_one_output_needs_no_column_and_an_axis_keeps_its_case(write_config):
    table = pd.DataFrame({"t": [1.0, 2.0], "value": [3.0, 4.0]})
    experiment = gp.load(write_config(table, model='kind = "equations"\naxes = ["T"]'))
    assert experiment.data["u"].values.tolist() == [3, 4]
    assert "lengthscale_T" in experiment.parameters
    labelled = pd.concat([table.assign(species=name) for name in "ab"])
    with pytest.raises(gp.InputError, match=r"'species' divides the rows"):
        gp.load(write_config(labelled, model='kind = "equations"\naxes = ["T"]'))


@pytest.mark.parametrize(
    "name", ["heat", "advection_diffusion", "oscillator", "coupled", "delayed_reaction_diffusion"]
)
def test_the_bundled_solutions_solve_their_equations(root, name):
    experiment = gp.load(root / f"configs/{name}.toml", overrides={"data.simulate.noise": 1e-12})
    model, design = experiment.config.model, experiment.config.data.simulate
    axes = {axis: sympy.Symbol(axis) for axis in model.axes}
    names = {**design.truth, **axes, "shift": lambda e, axis, by: e.subs(axis, axis + by)}
    solution = {k: sympy.sympify(v.replace("\n", ""), names) for k, v in design.solution.items()}
    outputs = model.outputs or {field: field for field in model.fields}
    names |= {text: solution[k] for k, text in outputs.items() if text in model.fields}
    for output, rows in experiment.data.items():
        exact = sympy.lambdify([*axes.values()], sympy.sympify(outputs[output], names))
        np.testing.assert_allclose(rows.values, exact(*rows.points.T), atol=1e-10)
    for constraint in model.constraints:
        left, right = (sympy.sympify(side, names) for side in constraint.equation.split("="))
        point = {symbol: constraint.at.get(axis, 0.37) for axis, symbol in axes.items()}
        assert abs((left - right).subs(point).evalf()) < 1e-12
