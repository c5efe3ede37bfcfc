"""Where a run writes its checkpoint and results, so that the stored run is never damaged."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gpjax_pde.errors import InputError
from gpjax_pde.files.checkpoint import StoredSeries
from gpjax_pde.files.folder import earlier_results, list_checkpoint_parts, refuse_loss
from gpjax_pde.files.identity import (
    RunIdentity,
    RunRecord,
    describe_owner,
    list_changes,
    read_record,
    write_record,
)
from gpjax_pde.files.staging import (
    CHECKPOINT,
    RUN_RECORD,
    STAGED_RESULTS,
    STAGED_RUN,
    commit,
    complete_commit,
    remove_path,
)
from gpjax_pde.files.writing import locked
from gpjax_pde.inference.hosts import once
from gpjax_pde.inference.journal import Journal, forgetful, track_sampling


class Store:
    """A run's checkpoint and results. This base class discards both.

    Attributes:
        journal: Opens the series of the checkpoint.
    """

    def __init__(self, journal: Journal = forgetful):
        self.journal = track_sampling(journal)

    def publish(self, write: Callable[[Path], None]) -> None:
        """Call `write` with a directory, and make its files the run's results."""


class DirectoryStore(Store):
    """A store in a locked output directory. Every process must make the same calls.

    Args:
        output_directory: Where the results end up.
        run_directory: Holds the checkpoint: `output_directory`, or `STAGED_RUN` inside it.
        is_resumed: Whether the checkpoint existed before.
        record: The run.json that goes with the results.
        inputs: The run's own files, which are never removed.
    """

    def __init__(
        self,
        output_directory: Path,
        run_directory: Path,
        is_resumed: bool,
        record: RunRecord,
        inputs: Sequence[Path],
    ):
        super().__init__(lambda name: StoredSeries(run_directory / CHECKPOINT / name))
        self._output_directory = output_directory
        self._run_directory = run_directory
        self._is_resumed = is_resumed
        self._record = record
        self._inputs = inputs

    def publish(self, write: Callable[[Path], None]) -> None:
        with self.open_results_directory() as results_directory:
            once(lambda: write(results_directory))

    @contextlib.contextmanager
    def open_results_directory(self) -> Iterator[Path]:
        """Yield a directory without results. Its files are committed unless the block raises."""
        results_directory = once(self._prepare_results_directory)
        yield results_directory
        once(lambda: self._commit_results(results_directory))

    def _prepare_results_directory(self) -> Path:
        if self._run_directory != self._output_directory:
            for path in earlier_results(self._run_directory):
                remove_path(path)
            return self._run_directory
        has_files = any(path.name != CHECKPOINT for path in self._output_directory.glob("[!.]*"))
        if self._is_resumed and has_files:
            return _reset_results_staging(self._output_directory)
        return self._output_directory

    def _commit_results(self, results_directory: Path) -> None:
        # Written this late, so that an interrupted extension leaves the stored draw count valid.
        write_record(results_directory, self._record)
        if results_directory == self._output_directory:
            return
        keep = _list_result_names(self._output_directory, among=self._inputs)
        if results_directory != self._run_directory:
            keep += [RUN_RECORD, "config.toml"]
        commit(results_directory, obsolete=_list_result_names(self._output_directory), keep=keep)


@contextlib.contextmanager
def open_directory_store(
    output_directory: Path,
    identity: RunIdentity,
    inputs: Sequence[Path],
    *,
    overwrite: bool,
    resume: bool,
) -> Iterator[DirectoryStore]:
    """Lock `output_directory` for one run, and yield its store.

    Args:
        output_directory: Where the results will go.
        identity: The run.
        inputs: The run's own files.
        overwrite: Whether an earlier run there may be replaced, once this one is complete.
        resume: Whether to continue the same run, if it is there.

    Raises:
        InputError: If anything would be lost, or another run is writing there.
    """

    def begin() -> tuple[Path, bool, dict | None]:
        stack.enter_context(locked(output_directory))
        complete_commit(output_directory)
        if resume and (resumable := _find_resumable(output_directory, identity, overwrite)):
            run_directory, record = resumable
            if run_directory != output_directory:
                refuse_loss(output_directory, overwrite=True, inputs=[])
            return run_directory, True, record.owner
        refuse_loss(output_directory, overwrite=overwrite, inputs=inputs)
        run_directory = _reset_run_directory(output_directory)
        owner = describe_owner(identity, output_directory)
        write_record(run_directory, RunRecord(identity.facts, owner))
        if run_directory != output_directory:
            stack.enter_context(_remove_if_refused(run_directory))
        return run_directory, False, owner

    with contextlib.ExitStack() as stack:
        run_directory, is_resumed, owner = once(begin)
        record = RunRecord(identity.facts, owner)
        yield DirectoryStore(output_directory, run_directory, is_resumed, record, inputs)


def save_results(
    write: Callable[[Path], None],
    output_directory: Path,
    inputs: Sequence[Path],
    *,
    overwrite: bool,
) -> None:
    """Call `write` for results that have no checkpoint, and replace any run with them."""
    with locked(output_directory):
        complete_commit(output_directory)
        refuse_loss(output_directory, overwrite=overwrite, inputs=inputs)
        if not _has_run(output_directory):
            remove_path(output_directory / STAGED_RUN)
            remove_path(output_directory / CHECKPOINT)
            write(output_directory)
            return
        staging = _reset_results_staging(output_directory)
        write(staging)
        commit(staging, obsolete=[*_list_result_names(output_directory), CHECKPOINT, STAGED_RUN])


def _find_resumable(
    output_directory: Path, identity: RunIdentity, overwrite: bool
) -> tuple[Path, RunRecord] | None:
    """Return the directory and the record of the run to resume, or None to start a new one."""
    differences = []
    # An interrupted replacement began after the stored run, so it takes precedence.
    for directory in (output_directory / STAGED_RUN, output_directory):
        if (record := read_record(directory)) is not None:
            differences.append(list_changes(record, identity))
            if not differences[-1]:
                return directory, record
    if overwrite:
        return None
    if differences:
        changes = min(reversed(differences), key=len)
        raise InputError(
            f"Cannot resume {output_directory}: {'; '.join(changes[:3])}. Undo the change, or "
            "start again without --resume."
        )
    if earlier_results(output_directory):
        raise InputError(
            f"{output_directory} has no checkpoint to resume. Start again without --resume."
        )
    return None


def _reset_run_directory(output_directory: Path) -> Path:
    """Return the directory for a new run's checkpoint, which has no parts from another run."""
    staged_run = output_directory / STAGED_RUN
    # The record goes first, so that a partly removed checkpoint is never resumed.
    if not staged_run.is_symlink():
        remove_path(staged_run / RUN_RECORD)
    remove_path(staged_run)
    remove_path(output_directory / STAGED_RESULTS)
    return staged_run if _has_run(output_directory) else output_directory


@contextlib.contextmanager
def _remove_if_refused(staged_run: Path) -> Iterator[None]:
    """Remove a new replacement whose input is refused before it has stored any work."""
    try:
        yield
    except InputError:
        if not list_checkpoint_parts(staged_run):
            remove_path(staged_run)
        raise


def _reset_results_staging(output_directory: Path) -> Path:
    staging = output_directory / STAGED_RESULTS
    remove_path(staging)
    return staging


def _has_run(directory: Path) -> bool:
    return bool(earlier_results(directory) or list_checkpoint_parts(directory))


def _list_result_names(directory: Path, among: Sequence[Path] | None = None) -> list[str]:
    """Return the result files in `directory` as relative paths, limited to `among` if given."""
    paths = earlier_results(directory)
    if among is not None:
        resolved = {path.resolve() for path in among}
        paths = [path for path in paths if path.resolve() in resolved]
    return [path.relative_to(directory).as_posix() for path in paths]
