"""The reviewed run's command again, with a person's labels: in memory for the page, or into a folder."""

import csv
import io
import itertools
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import featcache
from featcache import Cache, InputError, Progress

from ..method import Method
from ..methods import built_in_method, find_method, method_record
from ..problems.earlier_labels import KEPT
from ..problems.inputs import Inputs
from ..problems.loading import load_problem
from ..runs.result import Result, solve
from ..runs.run import MODEL, Run, open_run
from ..runs.training import train
from .lessons import DESCRIBE, LABELS, RENAME, Lesson, LessonFiles
from .target import Target

ORIGIN = "reviewed.txt"


class Trainer:
    """Trains as `run` was trained, on its caches. A fine-tuned backbone stays as it is."""

    def __init__(self, run: Run, target: Target, method: str | Method | None, device: str | None) -> None:
        self.run, self.target, self.files = run, target, LessonFiles(run, target)
        self._method, self._device = _method_of(run, method), device
        self._method_name = method if isinstance(method, str) else run.record["method"]
        self._options = {name: run.record[name] for name in ("seed", "reject_rate")}

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A folder for a lesson's files. The features of earlier images are sought beside the labels."""
        with TemporaryDirectory() as folder:
            if self.files.earlier_labels and (self.run.path / KEPT).is_file():
                shutil.copy(self.run.path / KEPT, folder)
            yield Path(folder)

    def solve(self, lesson: Lesson, progress: Progress) -> Result:
        with self._scratch() as scratch:
            problem = load_problem(Inputs(**self.files.write(lesson, scratch)), self._method, self._device)
        # A teacher's answers decide the run's, so the page need not wait for the method to learn them.
        problem, method = (problem.teacher, find_method("auto")) if problem.teacher else (problem, self._method)
        return solve(problem, method, **self._options, device=self._device, progress=progress)

    def train(self, lesson: Lesson, out: Path) -> tuple[Run, str]:
        """Write an ordinary run with its lesson's files, and give it and the command that trains it.

        A folder that holds anything else gives way to `out`-2, so finishing again never replaces a result.
        """
        with self._scratch() as scratch:
            inputs = self.files.write(lesson, scratch)
            (scratch / ORIGIN).write_text(f"A review of the model with the hash {self.run.record['files'][MODEL]}\n")
            written = _added_files(scratch)
            numbered = (out.with_name(f"{out.name}-{number}") for number in itertools.count(2))
            folder = next(each for each in itertools.chain([out], numbered) if _is_free(each, written))
            if not _added_files(folder):
                train(**inputs, out=folder, method=self._method, **self._options, device=self._device)
                for name, content in written.items():
                    featcache.write_bytes(folder / name, content)
        files = {option: folder / file.name for option, file in inputs.items() if isinstance(file, Path)}
        return open_run(folder), self._command(inputs | files | self._options | {"out": folder})

    def _command(self, options: dict[str, Any]) -> str:
        words = ["heads", "train", "--method", self._method_name]
        words += {True: ["--open-set"], False: ["--closed-set"], None: []}[options.pop("open_set")]
        words += [] if options.pop("use_names") else ["--no-names"]
        if isinstance(options["known"], list):
            csv.writer(line := io.StringIO(), lineterminator="").writerow(options["known"])
            options["known"] = line.getvalue()
        defaults = type(self._method)().settings
        changed = [f"{name}={value}" for name, value in self._method.settings.items() if value != defaults[name]]
        for name, given in ({"set": changed} | options).items():
            for value in given if isinstance(given, list) else [given]:
                if value is not None and not (name.endswith("seed") and value == 0):
                    words += [f"--{name.replace('_', '-')}", str(value.path if isinstance(value, Cache) else value)]
        return shlex.join(words)


def _added_files(folder: Path) -> dict[str, bytes]:
    """What a review adds to a run's folder."""
    return {
        name: (folder / name).read_bytes() for name in (LABELS, RENAME, DESCRIBE, ORIGIN) if (folder / name).is_file()
    }


def _is_free(folder: Path, written: dict[str, bytes]) -> bool:
    """Whether a folder is new or empty, or holds the run that these files would train."""
    return not folder.exists() or (folder.is_dir() and (not any(folder.iterdir()) or _added_files(folder) == written))


def _method_of(run: Run, named: str | Method | None) -> Method:
    """A user's own method must be named again, since nothing that a run stores is executed."""
    method = built_in_method(run.record) if named is None else find_method(named)
    if method is None or method_record(method)["method"] != run.record["method"]:
        raise InputError(f"{run.path} was trained with {run.record['method']}. Name that with --method file.py:Class.")
    return method.with_settings(
        {name: value for name, value in run.record["settings"].items() if name in method.settings}
    )
