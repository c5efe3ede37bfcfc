import pandas as pd
import pytest

import gpjax_pde as gp
from gpjax_pde import limits


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("simulated_pde", {"inference.draws": 10**9}, r"warmup \+ draws\) is 4,000,000,800"),
        ("simulated_pde", {"inference.warmup": 10**30}, "the limit is 10,000,000"),
        ("simulated_pde", {"inference.chains": 10**6}, "inference.chains is 1000000, .* 4096"),
        ("simulated_pde", {"inference.starts": 10**9}, "inference.starts is"),
        ("simulated_pde", {"predictions.grid": 10**4}, "predictions.grid makes over"),
        ("simulated_pde", {"data.simulate.points": 10**10}, "data.simulate.points is"),
        ("simulated_transcription", {"data.simulate.genes": 10**7}, "360,000,000 rows"),
        ("simulated_transcription", {"predictions.grid": 10**6}, "predictions.grid: there are"),
        ("oscillator", {"model.outputs.a": "diff(u, t, 9)"}, "over 8 derivatives"),
        ("oscillator", {"model.outputs.a": "-" * 101 + "u"}, "nested over 100 deep"),
    ],
)
def test_a_config_past_a_limit_is_refused_on_loading(root, name, overrides, message):
    with pytest.raises(gp.InputError, match=message):
        gp.load(root / f"configs/{name}.toml", overrides=overrides)


def test_too_many_numbers_are_refused_before_the_search(root):
    overrides = {"data.simulate.genes": 100, "inference.draws": 10**6}
    with pytest.raises(gp.InputError, match="302 parameters are over the limit"):
        gp.load(root / "configs/simulated_transcription.toml", overrides=overrides).run()


def test_too_long_a_file_is_refused_unread(root, tmp_path):
    (path := tmp_path / "long.csv").write_bytes(b"\xff\n" * (limits.ROWS + 2))
    with pytest.raises(gp.InputError, match=r"long.csv: there are 10,000,001 rows"):
        gp.load(root / "configs/knirps.toml", data=path)


def test_the_rows_of_every_other_source_are_counted(root, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 5000)
    rows = pd.DataFrame({"x": range(5001), "t": 0, "protein": 1, "mRNA": 1})
    for data, form in ((rows, {}), (rows[:2501], {"data.wide": "outputs"})):
        with pytest.raises(gp.InputError, match=r"the DataFrame: there are 5,00[12] rows"):
            gp.load(root / "configs/knirps.toml", data=data, overrides=form)
    with pytest.raises(gp.InputError, match="5,001 rows"):
        gp.from_arrays({"axes": ["x"]}, {"u": (rows.x, rows.t)})


def test_too_many_derivatives_are_refused_in_python():
    dx = gp.Derivative()
    for build in (
        lambda: gp.Derivative(order=13),
        lambda: dx ** (10**9),
        lambda: gp.apply_operators(gp.RBF(), left=(dx**4) ** 4),
    ):
        with pytest.raises(ValueError, match="the limit is 12"):
            build()
