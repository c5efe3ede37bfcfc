"""Independent references for the transcription model, from NumPy and SciPy alone."""

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats

GENES = ("a", "b", "c")
VALUES = {
    **{f"basal[{gene}]": value for gene, value in zip(GENES, (0.6, 0.3, 2.0), strict=True)},
    **{f"sensitivity[{gene}]": value for gene, value in zip(GENES, (0.4, 0.2, 0.9), strict=True)},
    **{f"decay[{gene}]": value for gene, value in zip(GENES, (0.3, 0.7, 1.6), strict=True)},
    "amplitude": 1.3,
    "lengthscale": 1.8,
}


def _with_activity(decay, t, s, lengthscale):
    """cov(Response(decay) f(t), f(s)) at amplitude 1, in a form that cannot overflow."""
    width = 2**0.5 * lengthscale
    g = decay * width / 2
    x = g - (t - s) / width
    near = np.exp(-(((t - s) / width) ** 2)) * scipy.special.erfcx(abs(x))
    near = np.where(x < 0, 2 * np.exp((g**2 - decay * (t - s)).clip(max=0)) - near, near)
    far = np.exp(-decay * t - (s / width) ** 2) * scipy.special.erfcx(g + s / width)
    return np.pi**0.5 * width * (near - far) / 2


def prior(values, rows, start, initial=None):
    """Return the mean and covariance of a frame's rows. The gene "activity" is f itself."""
    rows = pd.concat(
        [rows, pd.DataFrame({"gene": "activity", "t": start, "replicate": rows.replicate.unique()})]
    )
    hidden, t = (rows.gene == "activity").to_numpy(), rows.t.to_numpy() - start
    basal, gain, decay = (
        np.array([values.get(f"{rate}[{gene}]", other) for gene in rows.gene])
        for rate, other in (("basal", 0.0), ("sensitivity", 1.0), ("decay", 1.0))
    )
    lengthscale = values["lengthscale"]
    cross = _with_activity(decay[:, None], t[:, None], t, lengthscale)
    half = cross - np.outer(_with_activity(decay, t, 0.0, lengthscale), np.exp(-decay * t))
    K = np.select(
        [hidden[:, None] & hidden, hidden[:, None], hidden[None]],
        [np.exp(-0.5 * ((t[:, None] - t) / lengthscale) ** 2), cross.T, cross],
        (half + half.T) / (decay[:, None] + decay),
    )
    replicate = rows.replicate.to_numpy()
    K *= values["amplitude"] ** 2 * np.outer(gain, gain) * (replicate[:, None] == replicate)
    mean, count = basal / decay, len(rows) - rows.replicate.nunique()
    if initial is not None:
        slope = K[:, count:] / values["amplitude"] ** 2
        mean, K = mean + initial * slope.sum(1), K - slope @ K[count:]
    return mean[:count], K[:count, :count]


def log_likelihood(values, rows, start=0.0, initial=None):
    mean, K = prior(values, rows, start, initial)
    covariance = scipy.stats.Covariance.from_cholesky(
        np.linalg.cholesky(K + np.diag(rows.variance))
    )
    return scipy.stats.multivariate_normal(mean, covariance).logpdf(rows.value)


def conditional(values, rows, at, start=0.0, initial=None):
    """Return the mean and covariance of the frame `at`, given the measured rows."""
    mean, K = prior(values, pd.concat([rows, at]), start, initial)
    n = len(rows)
    gain = np.linalg.solve(K[:n, :n] + np.diag(rows.variance), K[:n, n:]).T
    return mean[n:] + gain @ (rows.value - mean[:n]), K[n:, n:] - gain @ K[:n, n:]


def ragged(seed=0, *, own_times=False, genes=GENES, values=VALUES):
    """Return a draw from the model at uneven times, with rows missing, repeated and shuffled."""
    random = np.random.default_rng(seed)
    times = [0.0, 0.7, 1.1, 2.9, 4.0, 6.5, 7.0, 10.0]
    rows = pd.MultiIndex.from_product([genes, times, ["one", "two"]]).to_frame(
        False, ["gene", "t", "replicate"]
    )
    rows = rows.iloc[[*random.permutation(len(rows))[5:], 2, 2]].reset_index(drop=True)
    if own_times:
        rows["t"] += random.uniform(0, 0.5, len(rows))
    rows["variance"] = random.uniform(0.05, 0.15, len(rows)) ** 2
    mean, K = prior(values, rows, 0.0)
    return rows.assign(
        value=random.multivariate_normal(mean, K + np.diag(rows.variance), method="cholesky")
    )
