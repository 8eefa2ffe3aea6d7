"""The linear probe: the baseline that adapting has to beat."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import nn

from ..classifier import Classifier
from ..layers import UnitLength, linear
from ..method import Method
from ..numerics.logistic import logistic_regression
from ..settings import Between, setting
from ..task import Task, in_blocks


@dataclass(frozen=True)
class Probe(Method):
    """Logistic regression on the labelled source, at unit length. No adaptation."""

    c: float = setting(10.0, "Inverse strength of the L2 penalty.", above=0, search=Between(0.1, 1000, log=True))

    def fit(self, task: Task, seed: int = 0) -> Classifier:
        rows = in_blocks(lambda block: UnitLength()(task.source[block]), task.labelled)
        weight, bias = logistic_regression(rows, task.labels[task.labelled], task.classes, self.c)
        return Classifier(UnitLength(), nn.Sequential(linear(weight, bias), nn.Softmax(-1))).to(task.device)


_BASELINE_ROWS = 10_000
_baselines: WeakKeyDictionary[Task, Classifier] = WeakKeyDictionary()


def baseline_probe(task: Task) -> Classifier:
    """The default probe, fitted once for a task. Of a very large source it sees a sample."""
    if task not in _baselines:
        rows = task.labelled_sample(_BASELINE_ROWS)
        sample = Task(task.source[rows, None], task.labels[rows], task.target_views, task.given, task.classes)
        _baselines[task] = Probe().fit(sample)
    return _baselines[task]
