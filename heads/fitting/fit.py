"""Fitting any method, and holding what it returns to the contract."""

from torch import nn

from featcache import InputError, Progress, silent

from ..classifier import Classifier
from ..gradient import GradientMethod
from ..layers import Columns, Log
from ..method import Method
from ..task import Task, in_blocks
from .engine import seeded, train_to_end


def fit(method: Method, task: Task, seed: int = 0, progress: Progress = silent) -> Classifier:
    """Adapt a method to a task, with torch's global generator seeded, and check the classifier that it gives."""
    if isinstance(method, GradientMethod):
        return conform(train_to_end(method, task, seed, progress), method, task)
    with seeded(seed):
        return conform(method.fit(task, seed), method, task)


def conform(module: nn.Module, method: Method, task: Task) -> Classifier:
    """What a method returned, as a classifier that has an unknown column only if the task allows one."""
    classifier = module if isinstance(module, Classifier) else Classifier(nn.Identity(), module)
    sample = in_blocks(classifier.to(task.device).eval(), task.target[:2])
    is_distribution = sample.dim() == 2 and (sample >= 0).all() and ((sample.sum(1) - 1).abs() < 1e-2).all()
    if not is_distribution or sample.shape[1] - task.classes not in (0, 1):
        raise InputError(
            f"{method.name} gave a model whose outputs are not probabilities of {task.classes} classes "
            f"(shape {tuple(sample.shape)}). Check its settings; a method of your own should end in a softmax."
        )
    if sample.shape[1] > task.classes and task.open_set is False:
        head = nn.Sequential(classifier.head, Columns(0, task.classes), Log(), nn.Softmax(-1))
        return Classifier(classifier.embed, head, classifier.embed_source, classifier.notes)
    return classifier
