"""Progress when standard error is not a terminal."""

import contextlib
import re
import time

import pytest

from gpjax_pde import progress


def wait_until_logged(path, text):
    deadline = time.monotonic() + 10
    while text not in path.read_text():
        assert time.monotonic() < deadline, path.read_text()
        time.sleep(0.01)


@pytest.mark.parametrize(("total", "status"), [(None, "running"), (200, "25%")])
def test_stage_is_logged_to_a_file_while_it_runs(tmp_path, monkeypatch, total, status):
    monkeypatch.setattr(progress, "_MIN_LOG_INTERVAL_SECONDS", 0.01)
    monkeypatch.setenv("FORCE_COLOR", "1")
    path = tmp_path / "run.log"
    with (
        path.open("w") as log,
        contextlib.redirect_stderr(log),
        progress.monitor_for(True).stage("sampling", total) as on_progress,
    ):
        on_progress(50)
        wait_until_logged(path, f"Sampling: {status}, ")
    lines = path.read_text().splitlines()
    assert lines[0].endswith("Sampling: started")
    assert "Sampling: finished in 0:00:" in lines[-1]
    assert all(re.fullmatch(r"[\d-]{10} [\d:]{8} Sampling: [ -~]+", line) for line in lines)


def test_interrupted_stage_is_not_logged_as_finished(capsys):
    with pytest.raises(KeyboardInterrupt), progress.monitor_for(True).stage("search"):
        raise KeyboardInterrupt
    assert "Finding the mode: stopped after" in capsys.readouterr().err


def test_quiet_monitor_logs_nothing(capsys):
    with progress.monitor_for(False).stage("sampling", 2) as on_progress:
        on_progress(1)
    assert capsys.readouterr() == ("", "")
