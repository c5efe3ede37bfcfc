from pathlib import Path

import pytest

import gpjax_pde as gp
from gpjax_pde.files.config import parse_assignments, read_config
from gpjax_pde.models import priors

BASE = '[model]\nkind = "reaction_diffusion"\n[data.simulate]\n'


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "config.toml").write_text(text)
        return gp.load(tmp_path / "config.toml", **options)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "[inference]\nchians = 2", "unknown key inference.chians. Did you mean 'chains'"),
        (BASE + "[inferense]\nchains = 2", "unknown key inferense. Did you mean 'inference'"),
        (BASE + "pionts = 2", "unknown key data.simulate.pionts. Did you mean 'points'"),
        (BASE + '[inference]\nmethod = "NUTS"', "inference.method .* Did you mean 'nuts'"),
        (BASE + '[inference]\ndraws = "many"', "inference.draws is 'many'.* integer"),
        (BASE + "[inference]\nchains = 0", "inference.chains is 0"),
        (BASE + "[inference]\nchains = true", "inference.chains is True"),
        (BASE + "x = [2, 1]", "data.simulate.x: give the lower end first"),
        (BASE + 'x = [2, "a"]', "data.simulate.x.2 is 'a'"),
        (BASE + 'layout = "grid"', "must be a square"),
        (BASE + "[parameters]\nalpah = 1", "parameters.alpah.* Did you mean 'alpha'"),
        (BASE + "[parameters]\nD = nan", "parameters.D is nan"),
        (BASE + '[parameters]\nD = "1"', "parameters.D is '1'"),
        (BASE + "[parameters]\namplitude = -1", "parameters.amplitude .* positive"),
        (BASE + '[parameters]\n"noise[mRNA]" = 1', "no variances"),
        (BASE + "[parameters]\nD = { median = 1 }", "parameters.D.prior is missing"),
        (BASE + '[parameters]\nD = { prior = "half-normal" }', "Did you mean 'half_normal'"),
        (BASE + '[parameters]\nD = { prior = "gamma", shape = 1 }', "parameters.D.rate is missing"),
        (BASE + '[parameters.D]\nprior = "half_normal"\nsigm = 1', "D.sigm. Did you mean 'sigma'"),
        (BASE + '[parameters.D]\nprior = "uniform"\nlow = 1\nhigh = 1', "parameters.D: `low`"),
        (BASE + '[parameters.amplitude]\nprior = "uniform"\nlow = -1\nhigh = 1', "amplitude.low"),
        (BASE + "[noise]\nshared = true", "noise.shared"),
        (BASE + "[data]\npath = 'a.csv'", "either `path` or"),
        ("[data.simulate]", "model is missing"),
        ("model = 1\n[data.simulate]", "model is 1, but should be a table"),
        (BASE + "points =", "not valid TOML"),
    ],
)
def test_bad_configs_are_refused_by_key(load, text, message):
    with pytest.raises(gp.InputError, match=f"config.toml: .*{message}"):
        load(text)


def test_assignments_are_toml_and_bare_words_are_strings():
    given = ["a.b=3", "a.c = hmc", "a.d={ x = 1.5 }", 'a.e="3"', "a.f=runs/1.csv"]
    expected = {"a.b": 3, "a.c": "hmc", "a.d": {"x": 1.5}, "a.e": "3", "a.f": "runs/1.csv"}
    assert parse_assignments(given) == expected
    for bad in ("a.b", "b=1", "a.b={ x = }"):
        with pytest.raises(gp.InputError, match="--set"):
            parse_assignments([bad])


def test_overrides_fix_parameters_and_reach_labelled_ones(load):
    overrides = {"data.simulate.known_noise": False, "parameters.noise[mRNA]": 2, "parameters.D": 0}
    experiment = load(BASE, overrides=overrides)
    assert experiment.space.fixed == {"D": 0, "noise[mRNA]": 2}
    assert experiment.parameters[-1] == "noise[protein]"


def test_only_a_coefficient_may_go_negative_under_a_normal_prior(load):
    normal = {"prior": "normal", "mean": 1, "sigma": 2}
    space = load(BASE, overrides={"parameters.D": normal, "parameters.amplitude": normal}).space
    assert {type(each) for each in space.families} > {priors.Normal, priors.PositiveNormal}
    values = space.constrain([-3.0] * 6)
    assert values["D"] < 0 < values["amplitude"]


def test_a_path_is_relative_to_where_it_was_given(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    knirps, simulated = root / "configs/knirps.toml", root / "configs/simulated_pde.toml"
    assert Path(read_config(knirps).data.path) == root.resolve() / "configs/knirps.csv"
    for config in (knirps, simulated):
        assert Path(read_config(config, Path("a.csv")).data.path) == tmp_path.resolve() / "a.csv"
