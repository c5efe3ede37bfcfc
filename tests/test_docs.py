import json
import re
import shlex
import shutil
import tomllib

import pytest

import gpjax_pde as gp
from gpjax_pde.arguments import parser
from gpjax_pde.cli import main
from gpjax_pde.files import entries, schema
from gpjax_pde.inference.settings import GeneSettings


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "name"), [("README.md", "k_ff"), ("docs/python.md", "approximate")]
)
def test_the_examples_run(root, monkeypatch, page, name):
    monkeypatch.chdir(root)
    names = {}
    exec("\n".join(blocks(root / page, "python")), names)
    assert name in names


def test_each_hosts_example_finds_the_decay(root):
    names = {}
    exec("\n".join(blocks(root / "docs/interop.md", "python")), names)
    assert names["posterior"].prior.kernel.values["decay"] == pytest.approx(0.5, abs=0.01)
    assert names["mcmc"].get_samples()["decay"].mean() == pytest.approx(0.5, abs=0.03)
    assert names["loss"]({"lengthscale": 1.0, "decay": 0.5}) < names["loss"](names["start"])


def commands(path):
    lines = (line for block in blocks(path, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gpjax-pde")]


@pytest.fixture
def checkout(root, tmp_path, monkeypatch):
    shutil.copytree(root / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_config_finds_its_diffusion(root, checkout):
    (checkout / "heat.toml").write_text(blocks(root / "README.md", "toml")[0])
    row = gp.load("heat.toml", overrides={"inference.method": "map"}).run().fit.summaries["D"]
    assert row["q05"] < 0.3 < row["q95"] < 0.35


def test_the_tutorial(root, checkout, capsys):
    (checkout / "mug.toml").write_text(blocks(root / "docs/tutorial.md", "toml")[0])
    assert [main(each) for each in commands(root / "docs/tutorial.md")] == [0] * 6
    assert "results/mug predicts better than results/zero" in capsys.readouterr().out
    found = json.loads((checkout / "results/mug/summary.json").read_bytes())["parameters"]
    for name, truth in (("rate", 0.05), ("room", 21)):
        assert found[name]["q05"] < truth < found[name]["q95"]


def test_every_command_parses_and_every_link_has_its_target(root):
    for page in (root / "README.md", root / "CHANGELOG.md", *root.glob("docs/*.md")):
        for arguments in commands(page):
            parser().parse_args(arguments)
        prose = re.sub("```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
            assert anchor in anchors, (page, file, anchor)


def test_every_public_name_and_the_version_are_documented(root):
    assert all(f"`{name}`" in (root / "docs/python.md").read_text("utf-8") for name in gp.__all__)
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert f"version: {version}\n" in (root / "CITATION.cff").read_text()
    assert f"## {version}\n" in (root / "CHANGELOG.md").read_text("utf-8")


def test_the_equations_pages_config_is_valid(root):
    text = blocks(root / "docs/equations.md", "toml")[0]
    config = schema.EquationsConfig.model_validate(tomllib.loads(text))
    assert "D" in config.model.system().coefficients


def test_imports_follow_the_map_of_the_code(root):
    rows = re.findall(r"^\|[^|]*\|([^|]*)\|[^|]*\|$", (root / "docs/code.md").read_text(), re.M)
    layers = {k: at for at, row in enumerate(rows) for k in re.findall(r"`(\w+)(?:/|\.py)`", row)}
    for path in root.glob("gpjax_pde/**/*.py"):
        own = path.relative_to(root).parts[1].removesuffix(".py")
        for used in re.findall(r"from gpjax_pde(?:\.| import )(\w+)", path.read_text("utf-8")):
            assert layers.get(used, len(rows)) <= layers.get(own, len(rows)), (path, used)


def test_the_config_page_is_valid_and_complete(root):
    page = root / "docs/config.md"
    assert schema.Config.model_validate(tomllib.loads(blocks(page, "toml")[0])).parameters
    sections = [schema.Simulation, schema.NoiseSection, schema.PredictionsSection, GeneSettings]
    sections += [schema.GeneSimulation, schema.TranscriptionSection, schema.RankSection]
    sections += [schema.EquationsSection, schema.ConstraintSection, schema.EquationsSimulation]
    sections += [schema.TableForm]
    for section in [*sections, *entries.PRIORS.values()]:
        for key in section.model_fields:
            assert f"`{key}`" in page.read_text(encoding="utf-8")
