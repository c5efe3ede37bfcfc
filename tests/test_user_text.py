"""Names and paths from the user, in the terminal, the figures and report.html."""

import os
import warnings

import oracles
import pytest

from gpjax_pde import InputError, SavingError
from gpjax_pde.cli import main
from gpjax_pde.errors import escape_control_characters, listed
from gpjax_pde.report.style import save_figures, wrapped
from gpjax_pde.report.terminal import show

RAW = "a\x1b[2J\x07\r\t\x7f\x9b\u202e\u2066\udc9bz"
ESCAPED = r"a\x1b[2J\x07\r\t\x7f\x9b\u202e\u2066\udc9bz"


def test_control_characters_are_escaped_and_other_text_is_unchanged():
    assert escape_control_characters(RAW + "\n") == ESCAPED + r"\n"
    for text in (ESCAPED, "遺伝子 µ é ± ژن\u200cژن C:\\data"):
        assert escape_control_characters(text) == text


@pytest.mark.parametrize("error_type", [InputError, SavingError])
def test_error_messages_are_escaped_and_keep_their_lines(error_type):
    assert str(error_type(f"{RAW}\nRemedy.")) == f"{ESCAPED}\nRemedy."


def test_listed_names_are_escaped():
    assert listed([RAW, "b\nc"]) == ESCAPED + r", b\nc"


def test_tables_and_lines_are_escaped(capsys):
    console = show([([RAW, "mean"], [[RAW, "1"]])], [RAW])
    console.print("Failures:", RAW + "\n", sep="\n- ")
    output = capsys.readouterr().out
    assert output.count(ESCAPED) == 4
    assert output.endswith(f"Failures:\n- {ESCAPED}\\n\n")


def test_missing_glyphs_give_one_message_and_other_warnings_are_kept(tmp_path, caplog):
    def create_figures():
        for name in ("遺伝", "遺\x1b"):
            figure, (panel,) = wrapped(1, 1, 0.5)
            panel.set_title(name)
            yield str(len(name)), figure
        warnings.simplefilter("always", FutureWarning)
        warnings.warn("unrelated", FutureWarning, stacklevel=1)

    with pytest.warns(FutureWarning, match="unrelated") as records:
        save_figures(tmp_path, create_figures())
    assert len(records) == 1
    (message,) = caplog.messages
    assert r"\x1b, 伝, 遺." in message


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids these characters in a path.")
def test_run_prints_no_control_characters_and_reports_no_directory(write_config, tmp_path, capsys):
    table = oracles.waves(20).assign(**{"note\x1b[31m\u202e": 1})
    # With a failure, a zero variance adds a message that names the data file.
    table.loc[0, "variance"] = 0.0
    config = write_config(table, '[inference]\nmethod = "mle"\niterations = 1')
    directory = tmp_path / 'private "a\\b" & \x1b[1m'
    directory.mkdir()
    data_file = (tmp_path / "table.csv").rename(directory / "table.csv")
    output_directory = directory / "out"
    assert main(["run", str(config), f"--data={data_file}", f"--out={output_directory}"]) == 3
    output = "".join(capsys.readouterr())
    page = (output_directory / "report.html").read_text("utf-8")
    for text in (output, page):
        assert r"note\x1b[31m\u202e" in text
        assert not {"\x1b", "\u202e"} & set(text)
    assert "Data: table.csv" in page
    assert "<li>table.csv, line 2: the variance is zero" in page
    assert "path = &#34;table.csv&#34;" in page
    assert "private" not in page
    assert tmp_path.name not in page
    for name in ("config.toml", "summary.json"):
        assert tmp_path.name in (output_directory / name).read_text("utf-8")
