"""Independent references, from SymPy and SciPy alone, and data with known parameters."""

import functools

import numpy as np
import pandas as pd
import scipy.integrate
import scipy.stats
import sympy

VALUES = {
    "D": 0.7,
    "alpha": 1.3,
    "beta": 0.4,
    "amplitude": 1.5,
    "lengthscale_x": 1.7,
    "lengthscale_t": 0.8,
}
TRUTH = {"D": 0.3, "alpha": 2.0, "beta": 0.5}


@functools.cache
def _formula(left, right):
    x, t, u, s = sympy.symbols("x t u s")
    D, alpha, beta, amplitude, lx, lt = parameters = sympy.symbols(list(VALUES), cls=sympy.Dummy)
    k = amplitude**2 * sympy.exp(-((x - u) ** 2) / (2 * lx**2) - (t - s) ** 2 / (2 * lt**2))
    for output, space, time in ((left, x, t), (right, u, s)):
        if output == "mRNA":
            k = -D * k.diff(space, 2) + alpha * k.diff(time) + beta * k
    return sympy.lambdify([x, t, u, s, *parameters], k, cse=True)


def covariance(values, left, right):
    """Return the reaction-diffusion covariance between two {output: points} mappings."""
    numbers = [values[name] for name in VALUES]
    return np.block(
        [
            [_formula(a, b)(*P.T[:, :, None], *Q.T, *numbers) for b, Q in right.items()]
            for a, P in left.items()
        ]
    )


def _system(values, data):
    points = {name: rows.points for name, rows in data.items()}
    noise = [values.get(f"noise[{k}]", 1) ** 2 * rows.variances for k, rows in data.items()]
    K = covariance(values, points, points) + np.diag(np.concatenate(noise))
    return points, K, np.concatenate([rows.values for rows in data.values()])


def log_likelihood(values, data):
    _, K, y = _system(values, data)
    return scipy.stats.multivariate_normal(cov=K).logpdf(y)


def conditional(values, data, at):
    """Return the mean and covariance of eq. 15."""
    points, K, y = _system(values, data)
    cross = covariance(values, at, points)
    gain = np.linalg.solve(K, cross.T).T
    return gain @ y, covariance(values, at, at) - gain @ cross.T


def waves(rows, *, frequency=1.0, noise=0.1, seed=0):
    """Return a table of two travelling waves that obey the equation at `TRUTH`."""
    x, t = sympy.symbols("x t")
    y = sympy.sin(frequency * (x + 0.8 * t)) + sympy.cos(frequency * (0.6 * x - 0.4 * t))
    f = -TRUTH["D"] * y.diff(x, 2) + TRUTH["alpha"] * y.diff(t) + TRUTH["beta"] * y
    random = np.random.default_rng(seed)
    points = random.uniform(0, 5, (2, rows))
    is_mrna = np.arange(rows) % 2 == 1
    exact = np.where(is_mrna, *sympy.lambdify([x, t], [f, y])(*points))
    return pd.DataFrame(
        {
            "x": points[0],
            "t": points[1],
            "output": np.where(is_mrna, "mRNA", "protein"),
            "value": random.normal(exact, noise),
            "variance": noise**2,
        }
    )


def fixed(values):
    """Return the TOML that fixes these parameters."""
    return "[parameters]\n" + "".join(f'"{name}" = {value}\n' for name, value in values.items())


def rocke_durbin(y, x, sigma_mu, sigma_t):
    """Return log p(y | x) for c = 0, by adaptive quadrature between the integrand's contours."""

    def log_integrand(eta):
        return -0.5 * ((eta / sigma_mu) ** 2 + ((y - x * np.exp(eta)) / sigma_t) ** 2)

    eta = np.linspace(-min(2000 * sigma_mu, 20), min(2000 * sigma_mu, 20), 20_001)
    if x * y > 0:
        eta = np.sort([*eta, *np.log(y / x) + np.linspace(-12, 12, 241) * min(sigma_t / abs(y), 1)])
    logs = log_integrand(eta)
    inside = np.flatnonzero(logs > logs.max() - 40)
    edges = eta[np.linspace(inside[0] - 1, inside[-1] + 1, 12).astype(int)]
    total, _ = scipy.integrate.quad(
        lambda eta: np.exp(log_integrand(eta) - logs.max()),
        edges[0],
        edges[-1],
        points=edges[1:-1],
        epsabs=0,
        epsrel=1e-9,
        limit=200,
    )
    return np.log(total / (2 * np.pi * sigma_mu * sigma_t)) + logs.max()


def curve_posterior(t, y, priors):
    """Return nodes and their marginal masses, for an RBF curve's lengthscale, amplitude, noise."""
    ends = [(-6, 6)] * 3
    # A coarse grid finds the range for a fine one.
    for count in (60, 130):
        scores = [np.linspace(*each, count) for each in ends]
        nodes = [p.median * np.exp(p.sigma * z) for p, z in zip(priors, scores, strict=True)]
        density = -0.5 * sum(each**2 for each in np.ix_(*scores))
        for at, length in enumerate(nodes[0]):
            powers, axes = np.linalg.eigh(np.exp(-0.5 * ((t[:, None] - t) / length) ** 2))
            variances = nodes[1][:, None, None] ** 2 * powers.clip(0) + nodes[2][:, None] ** 2
            density[at] -= 0.5 * (np.log(variances) + (y @ axes) ** 2 / variances).sum(-1)
        mass = np.exp(density - density.max())
        masses = [mass.sum(tuple({0, 1, 2} - {k})) / mass.sum() for k in range(3)]
        ends = [z[m > 1e-4][[0, -1]] + [-0.2, 0.2] for z, m in zip(scores, masses, strict=True)]
    return list(zip(nodes, masses, strict=True))


def ripples(seed):
    """Return 30 times, and a slow wave under a quick one that could as well be noise."""
    random = np.random.default_rng(seed)
    t, frequency = np.sort(random.uniform(0, 10, 30)), random.uniform(2.5, 7)
    y = np.sin(0.5 * t) + random.uniform(0.2, 0.6) * np.sin(frequency * t)
    return t, y + random.uniform(0.05, 0.25) * random.normal(size=30)
