import copy
import datetime
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gpjax_pde as gp
from gpjax_pde.conversion import to_float_array
from gpjax_pde.files.rows import located

MODEL = {"axes": ["x", "t"]}
POINTS = np.array([[0.0, 3.0], [1.0, 5.0], [2.0, 4.0]])
VALUES = np.array([1.0, -2.0, 0.5])
FRAME = pd.DataFrame({"t": POINTS[:, 1], "x": POINTS[:, 0]})
INSTANTS = np.array(["2024-03-01T00:00:01", "2024-03-02", "2024-03-04"], "datetime64[s]")
SECONDS = [1709251201.0, 1709337600.0, 1709510400.0]


def build_experiment(*arrays):
    return gp.from_arrays(MODEL, {"u": arrays})


@pytest.fixture(scope="module")
def model():
    return build_experiment(POINTS, VALUES).model


@pytest.mark.parametrize(
    "points",
    [
        FRAME,
        FRAME.rename(columns=str.upper).assign(note="a"),
        FRAME.set_index("t"),
        FRAME.to_dict("list"),
        FRAME.to_records(index=False),
        pd.DataFrame(POINTS),
    ],
)
def test_named_points_are_read_by_name(model, points):
    np.testing.assert_array_equal(build_experiment(points, VALUES).data["u"].points, POINTS)
    np.testing.assert_array_equal(model.find("u", points, None)[1], POINTS)


def test_frame_without_axis_names_is_refused(model):
    points = FRAME.rename(columns={"t": "time"})
    with pytest.raises(gp.InputError, match="no column 't'; their columns are time, x"):
        build_experiment(points, VALUES)
    with pytest.raises(gp.InputError, match="no column 't'"):
        model.find("u", points, None)


@pytest.mark.parametrize("index", range(3))
def test_masked_rows_are_skipped(index):
    arrays = [POINTS.copy(), VALUES.copy(), np.array([0.1, 0.2, 0.3])]
    arrays[index].flat[arrays[index].size // 2] = -999
    arrays[index] = np.ma.masked_equal(arrays[index], -999)
    for rows in (gp.Observations(*arrays), build_experiment(*arrays).data["u"]):
        np.testing.assert_array_equal(rows.points, POINTS[[0, 2]])
        assert (rows.values.tolist(), rows.variances.tolist()) == ([1.0, 0.5], [0.1, 0.3])


def test_fully_masked_values_and_masked_prediction_points_are_refused(model):
    with pytest.raises(ValueError, match="All 3 rows are masked"):
        gp.Observations(POINTS, np.ma.masked_all(3))
    with pytest.raises(gp.InputError, match="unmasked"):
        model.find("u", np.ma.masked_equal(POINTS, 5), None)


@pytest.mark.parametrize(
    "times",
    [
        INSTANTS,
        INSTANTS.astype("datetime64[ns]"),
        INSTANTS.tolist(),
        pd.DatetimeIndex(INSTANTS).as_unit("ms"),
        pd.Series(INSTANTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        (INSTANTS - np.datetime64("1970-01-01")).astype("timedelta64[us]"),
        [datetime.timedelta(seconds=seconds) for seconds in SECONDS],
    ],
)
def test_datetimes_become_epoch_seconds_everywhere(model, times):
    frame = pd.DataFrame({"t": times, "x": POINTS[:, 0]})
    for points in (
        build_experiment(frame, VALUES).data["u"].points,
        gp.from_arrays(MODEL, frame.assign(value=VALUES)).data["u"].points,
        gp.Observations(frame[["x", "t"]], VALUES).points,
        model.find("u", list(zip(frame.x, frame.t, strict=True)), None)[1],
        located(model, frame)[1]["u"],
    ):
        assert points.tolist() == np.column_stack([POINTS[:, 0], SECONDS]).tolist()
    assert to_float_array(times).tolist() == SECONDS


def test_fractional_seconds_are_identical_at_every_resolution():
    instants = INSTANTS[0] + np.arange(1000).astype("timedelta64[ms]")
    np.testing.assert_array_equal(
        to_float_array(instants.astype("datetime64[ns]")), to_float_array(instants)
    )
    with pytest.raises(ValueError, match="Row 1"):
        gp.Observations(np.array([["2024-01-01"], ["NaT"]], "datetime64[s]"), [1.0, 2.0])


def test_column_vectors_are_accepted():
    rows = build_experiment(POINTS, VALUES[:, None], np.array([[0.1], [0.2], [0.3]])).data["u"]
    assert (rows.values.tolist(), rows.variances.tolist()) == (VALUES.tolist(), [0.1, 0.2, 0.3])
    with pytest.raises(gp.InputError, match=r"variances of shape \(3,\), but got \(2,\)"):
        build_experiment(POINTS, VALUES, [0.1, 0.2])


def test_observations_work_under_jit_vmap_and_grad():
    def compute_likelihood(*arrays):
        solver = gp.DenseSolver({"u": gp.Observations(*arrays)})
        return solver.log_likelihood(gp.MultiOutputGP(gp.RBF(1.5), {"u": 1}))

    def compute_expected(points, values, variances):
        distances = ((points[:, None] - points) ** 2).sum(-1)
        covariance = jnp.exp(-distances / (2 * 1.5**2)) + jnp.diag(variances)
        return jax.scipy.stats.multivariate_normal.logpdf(values, jnp.zeros(3), covariance)

    def evaluate_batch(function):
        batched = jax.vmap(jax.value_and_grad(function, (0, 1, 2)), (None, 0, None))
        return jax.jit(batched)(POINTS, np.stack([VALUES, VALUES**2]), np.array([0.1, 0.2, 0.3]))

    actual, expected = map(evaluate_batch, (compute_likelihood, compute_expected))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-10), actual, expected)


@pytest.mark.parametrize("column", ["value", "u"])
def test_from_arrays_reads_long_and_wide_frames(column):
    table = gp.from_arrays(MODEL, FRAME.assign(**{column: VALUES}, sd=0.5)).table
    assert table.digest == build_experiment(POINTS, VALUES, 0.25).table.digest


def test_load_accepts_mapping_without_modifying_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(value=VALUES).to_csv("table.csv", index=False)
    sections = {
        "model": {"kind": "equations", "axes": ("x", "t")},
        "data": {"path": Path("table.csv")},
    }
    original = copy.deepcopy(sections)
    experiment = gp.load(sections, overrides={"model.kernel": "matern52"})
    assert experiment.table.digest == build_experiment(POINTS, VALUES).table.digest
    assert experiment.config.data.path == str(tmp_path.resolve() / "table.csv")
    assert (experiment.config.model.kernel, sections) == ("matern52", original)
    with pytest.raises(gp.InputError, match="unknown key inferense"):
        gp.load(sections | {"inferense": {}})
