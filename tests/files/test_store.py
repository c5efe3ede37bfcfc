"""Output directories: ownership, transactional replacement, and keys added by later releases."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gpjax_pde import storing
from gpjax_pde.errors import InputError, SavingError
from gpjax_pde.files import schema
from gpjax_pde.files.folder import read_summary
from gpjax_pde.files.ownership import DefaultOutput
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import write_json
from gpjax_pde.inference.settings import Settings

TABLE = Table({}, (), "none")
MODEL = {
    "kind": "equations",
    "axes": ["t"],
    "domain": {"t": [0.0, 1.0]},
    "constraints": [{"equation": "u = 0"}],
}
EXTRA_FILES = {"old": ["loo.csv", "figures/joint.png"], "new": ["figures/traces.png"]}


class Killed(BaseException):
    pass


def create_config(config_type=schema.EquationsConfig, sections=None, **inference):
    return config_type.model_validate({"model": MODEL, "inference": inference, **(sections or {})})


def write_results(directory, label):
    for name in ("posterior.nc", "config.toml", *EXTRA_FILES[label], "summary.json"):
        write_json(directory / name, {"format_version": 1, "label": label})


def store_run(out, source="rod.toml", command="run", config=None, label="old", **flags):
    """Store a run of one checkpoint part. Return its directory and whether it was resumed."""
    source = Path(source)
    source.parent.mkdir(exist_ok=True)
    source.touch()
    out = out or DefaultOutput(Path("results", source.stem))
    flags = {"overwrite": False, "resume": False} | flags
    with storing.open_store(
        out, command, config or create_config(), source, [TABLE], **flags
    ) as store:
        series = store.journal("chains")
        is_resumed = bool(series.read())
        if not is_resumed:
            series.append({"label": np.array(label)}, 1)
        if label == "refused":
            raise InputError("refused")
        store.publish(lambda directory: write_results(directory, label))
    return Path(out).name, is_resumed


def read_files(directory):
    """Return the contents of every file outside the lock and the staging directories."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    relative = {path.relative_to(directory).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in relative.items() if name[0] != "."}


def remove_owner(directory):
    path = Path(directory, "checkpoint/run.json")
    record = json.loads(path.read_bytes())
    del record["owner"]
    path.write_text(json.dumps(record))


def fail_from_operation(patch, first_index, error):
    """Make every change to the file system raise `error`, from the one at `first_index` on."""
    counter = itertools.count()
    for name in ("fsync", "replace", "rename", "unlink", "rmdir"):

        def fail(path, *arguments, function=getattr(os, name), **options):  # noqa: B008
            if not str(path).endswith(".lock") and next(counter) >= first_index:
                raise error
            return function(path, *arguments, **options)

        patch.setattr(os, name, fail)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize("has_own_run", [True, False])
@pytest.mark.parametrize(
    ("source", "command"),
    [("rod-2024.toml", "run"), ("rod-2.toml", "run"), ("b/rod.toml", "run"), ("rod.toml", "rank")],
)
def test_default_directory_never_holds_another_owners_run(source, command, has_own_run):
    if has_own_run:
        store_run(None)
    other, _ = store_run(None, source, command)
    before = read_files(f"results/{other}")
    flags = {"resume": True, "overwrite": True, "label": "new"}
    own, is_resumed = store_run(None, **flags)
    assert is_resumed == has_own_run
    assert store_run(None, config=create_config(seed=1), **flags) == (own, False)
    assert read_files(f"results/{other}") == before


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_ownership_survives_moving_the_project(project, tmp_path, monkeypatch, transfer):
    sources = ["a/rod.toml", "b/rod.toml", tmp_path / "rod.toml"]
    names = [store_run(None, source)[0] for source in sources]
    monkeypatch.chdir(transfer(project, tmp_path / "deeper/moved"))
    for source, name in zip(sources, names, strict=True):
        assert store_run(None, source, resume=True) == (name, True)


def test_projects_that_share_results_keep_their_own_runs(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    for name, expected in (("first", "rod"), ("second", "rod-2")):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("results").symlink_to(tmp_path / "scratch")
        assert store_run(None, resume=True) == (expected, False)


def test_run_without_owner_is_resumed_but_never_replaced():
    for source in ("rod.toml", "rod-2024.toml"):
        remove_owner(f"results/{store_run(None, source)[0]}")
    flags = {"resume": True, "overwrite": True}
    assert store_run(None, **flags) == ("rod", True)
    before = read_files("results/rod")
    assert store_run(None, config=create_config(seed=1), label="new", **flags) == ("rod-2", False)
    assert read_files("results/rod") == before
    assert store_run(None, **flags) == ("rod", True)


def test_resuming_from_the_stored_config_keeps_the_owner():
    store_run(None)
    store_run("results/rod", "results/rod/config.toml", resume=True)
    assert store_run(None, resume=True) == ("rod", True)


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("action", ["overwrite", "extend", "save"])
def test_failure_at_any_operation_leaves_one_whole_run(monkeypatch, action, error):
    def replace_run(out, **flags):
        if action == "save":
            storing.save(lambda directory: write_results(directory, "new"), out, TABLE, True)
        elif action == "extend":
            store_run(out, config=create_config(draws=2000), label="new", resume=True)
        else:
            store_run(out, config=create_config(seed=1), label="new", overwrite=True, **flags)

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    store_run("old")
    Path("old/notes.txt").write_text("mine")
    Path("old/figures/mine.png").write_text("mine")
    out = shutil.copytree("old", Path("out"))
    replace_run(out)
    expected = {"old": read_files("old"), "new": read_files(out)}
    assert {"notes.txt", "figures/mine.png"} <= set(expected["new"])
    assert "loo.csv" not in expected["new"]
    labels = []
    for index in itertools.count():
        shutil.rmtree(out)
        shutil.copytree("old", out)
        with monkeypatch.context() as patch:
            fail_from_operation(patch, index, error)
            try:
                replace_run(out)
                break
            except Killed, SavingError:
                pass
        results = [out / name for name in ("posterior.nc", "summary.json", "loo.csv")]
        assert len({path.read_text() for path in results if path.exists()}) <= 1
        labels.append(read_summary(out)["label"])
        assert read_files(out) == expected[labels[-1]]
        replace_run(out, resume=True)
        assert read_files(out) == expected["new"]
    assert labels == sorted(labels, reverse=True)
    assert min(labels.count("old"), labels.count("new")) > 2


def test_refused_overwrite_leaves_no_trace():
    store_run("out")
    before = read_files("out")
    run = "run", create_config(), Path("rod.toml"), [TABLE]
    with (
        pytest.raises(InputError, match="refused"),
        storing.open_store("out", *run, overwrite=True, resume=False),
    ):
        raise InputError("refused")
    assert read_files("out") == before
    assert not list(Path("out").glob(".staged*"))


def test_interrupted_replacement_of_another_owner_needs_explicit_out():
    store_run(None)
    before = read_files("results/rod")
    other = {"source": "b/rod.toml", "config": create_config(seed=1)}
    with pytest.raises(InputError, match="refused"):
        store_run("results/rod", **other, label="refused", overwrite=True)
    assert store_run(None, **other, resume=True) == ("rod-2", False)
    assert store_run(None, resume=True) == ("rod", True)
    assert read_files("results/rod") == before
    assert store_run("results/rod", **other, resume=True) == ("rod", True)


def test_manifest_cannot_remove_files_outside_the_directory():
    store_run("out")
    Path("out/.staged-results").mkdir()
    Path("out/.staged-results/.commit.json").write_text('{"remove": ["../rod.toml"], "keep": []}')
    assert read_summary(Path("out"))["label"] == "old"
    assert Path("rod.toml").exists()


class LaterSettings(Settings):
    thinning: int = 1
    timeout: float | None = None


class LaterConstraint(schema.ConstraintSection):
    weight: float = 1.0


class LaterModel(schema.EquationsSection):
    constraints: list[LaterConstraint]


class LaterConfig(schema.EquationsConfig):
    model: LaterModel
    inference: LaterSettings = LaterSettings()
    groups: schema.NoiseSection = schema.NoiseSection()


@pytest.mark.parametrize("inference", [{}, {"thinning": 1}])
def test_new_key_at_its_default_is_no_change(inference):
    store_run("out")
    config = create_config(LaterConfig, **inference)
    assert store_run("out", config=config, resume=True) == ("out", True)


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"inference": {"thinning": 2}}, "inference.thinning was not set, and is now 2"),
        ({"inference": {"timeout": 1.0}}, "inference.timeout was not set"),
        ({"groups": {"shared": True}}, "groups.shared was not set"),
        ({"parameters": {"k": 1.0}}, "parameters.k was not set"),
        ({"parameters": {"k": {"prior": "half_normal", "sigma": 1.0}}}, "parameters.k.sigma was"),
        ({"model": MODEL | {"constraints": []}}, "constraints.1.equation was u = 0"),
        (
            {"model": MODEL | {"constraints": [{"equation": "u = 0", "weight": 2.0}]}},
            "model.constraints.1.weight was not set",
        ),
    ],
)
def test_key_set_to_another_value_is_a_change(sections, expected):
    store_run("out")
    with pytest.raises(InputError, match=expected):
        store_run("out", config=create_config(LaterConfig, sections), resume=True)


def test_key_returned_to_its_default_is_a_change():
    store_run("out", config=create_config(seed=1))
    with pytest.raises(InputError, match="seed was 1, and is now 0"):
        store_run("out", resume=True)
