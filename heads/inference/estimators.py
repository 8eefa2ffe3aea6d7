"""Any method as a scikit-learn classifier, with SKADA's `sample_domain` convention."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state
from torch import Tensor

from featcache import InputError, check_names, content_hash, counted, head_device

from ..fitting.fit import fit
from ..method import Method
from ..methods import find_method
from ..problems.loading import content_order, open_set_for
from ..runs.training import check_seed
from ..task import RowMap, Task
from .new_images import as_features, row_by_row

_NO_LABEL = (-1, "-1", "", None)
_UNKNOWN_NAME = "(unknown)"
_ROUTED = {"sample_domain": True, "allow_source": True}


class Estimator(ClassifierMixin, BaseEstimator):
    """A method on arrays or tensors of features. Its settings are parameters, beside these.

    Args:
        method: A name from `heads methods`, "file.py:Class", or a `Method` or its class.
        open_set: Whether the target holds classes that the source lacks; None leaves that to the method.
        unknown_label: What rejected rows are called. By default the number after the last class, or "(unknown)".
        random_state: The seed, or as in scikit-learn, a generator to draw it from or None.
        device: Where it trains; by default the best there is. It predicts on the CPU.

    Attributes:
        classes_: The label of each column of `predict_proba`. `unknown_label` is last if the model can reject.
        classifier_: The fitted `Classifier`.
    """

    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__predict = __metadata_request__predict_proba = _ROUTED
    __metadata_request__predict_log_proba = _ROUTED
    __metadata_request__score: ClassVar = {**_ROUTED, "sample_weight": True}

    def __init__(
        self,
        method: str | Method | type[Method] = "auto",
        *,
        open_set: bool | None = None,
        unknown_label: Any = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        self.method, self.open_set, self.unknown_label = method, open_set, unknown_label
        self.random_state, self.device, self._settings = random_state, device, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**find_method(self.method).settings, **self._settings, **super().get_params(deep=False)}

    def set_params(self, **params: Any) -> Self:
        if "method" in params:  # `clone` spells out the old method's defaults, which the new one must not inherit.
            defaults = find_method(self.method).settings
            self._settings = {name: value for name, value in self._settings.items() if value != defaults.get(name)}
            self.method = params["method"]
        check_names(params, self.get_params(), "a parameter of this estimator")
        general = super().get_params(deep=False)
        for name, value in params.items():
            if name in general:
                setattr(self, name, value)
            else:
                self._settings[name] = value
        return self

    def fit(self, X: Any, y: Any, sample_domain: Any = None) -> Self:
        """Adapt from the source's rows to the target's.

        Args:
            X: (n, width) features of both domains.
            y: (n,) labels: numbers or names, with -1 or "" for none. Those of the target are never read.
            sample_domain: (n,) 0 or more for the source, negative for the target. Without it, the rows with no
                label are the target.
        """
        method = find_method(self.method).with_settings(self._settings)
        state = self.random_state
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        check_seed(seed)
        rows = as_features(X)
        labels, labelled = _labels(y, len(rows))
        in_source = labelled if sample_domain is None else _in_source(sample_domain, len(rows))
        classes, numbers = np.unique(np.array(labels[labelled & in_source].tolist()), return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"The source has {counted(len(classes), 'class')}, and a classifier needs two or more.")
        if in_source.all():
            raise InputError("X has no target rows. Add them, with a negative sample_domain or the label -1.")
        task_labels = np.full(len(rows), -1)
        task_labels[labelled & in_source] = numbers
        hashes = np.frombuffer(b"".join(map(content_hash, rows.numpy())), "V16")
        order = content_order(hashes, task_labels)
        source, target = order[in_source[order]], order[~in_source[order]]
        task = Task(
            rows[source, None],
            torch.from_numpy(task_labels[source]),
            rows[target, None],
            torch.full((len(target),), -1),
            len(classes),
            open_set_for(method, self.open_set),
        )
        self.classifier_ = fit(method, task.to(head_device(self.device)), seed).cpu()
        self.n_features_in_ = task.dim
        self._rejects = row_by_row(self.classifier_, rows[:1]).shape[1] > len(classes)
        self.classes_ = self._with_unknown(classes) if self._rejects else classes
        return self

    def _with_unknown(self, classes: np.ndarray) -> np.ndarray:
        named, unknown = classes.dtype.kind == "U", self.unknown_label
        if unknown is None:
            unknown = _UNKNOWN_NAME if named else max(classes[-1], -1) + 1
        if unknown in (*classes.tolist(), *_NO_LABEL):
            raise InputError(f"unknown_label={unknown!r} is a class, or means 'no label'. Give another.")
        return np.array([*classes.tolist(), unknown], None if named == isinstance(unknown, str) else object)

    def predict_proba(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> np.ndarray:
        """(n, len(classes_)). Rows are the target's unless `sample_domain` says otherwise."""
        check_is_fitted(self)
        return self._by_domain(X, sample_domain, allow_source, self.classifier_.of_source, self.classifier_)

    def predict_log_proba(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> np.ndarray:
        return np.log(self.predict_proba(X, sample_domain, allow_source=allow_source).clip(1e-38))

    def predict(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> np.ndarray:
        """(n,) labels from `classes_`; never -1."""
        likeliest = self.predict_proba(X, sample_domain, allow_source=allow_source).argmax(1)
        return self.classes_[likeliest]

    def embed(self, X: Any, sample_domain: Any = None) -> np.ndarray:
        """(n, dim): the rows in the learned space."""
        check_is_fitted(self)
        return self._by_domain(X, sample_domain, True, self.classifier_.embed_source, self.classifier_.embed)

    def score(
        self, X: Any, y: Any, sample_domain: Any = None, *, sample_weight: Any = None, allow_source: bool = True
    ) -> float:
        """Accuracy, from 0 to 1, on the rows that have a label. Rejecting a class that the source lacks is right."""
        predicted = self.predict(X, sample_domain, allow_source=allow_source)
        labels, labelled = _labels(y, len(predicted))
        if not labelled.any():
            raise InputError("y has no label to score by.")
        right = predicted == labels
        if self._rejects:
            right |= (predicted == self.classes_[-1]) & ~np.isin(labels, self.classes_[:-1])
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(np.average(right[labelled], weights=weights))

    def _by_domain(self, X: Any, domains: Any, allow_source: bool, of_source: RowMap, of_target: RowMap) -> np.ndarray:
        rows = as_features(X, self.n_features_in_)
        in_source = _in_source(-1 if domains is None else domains, len(rows))
        if not in_source.any():
            return row_by_row(of_target, rows).numpy()
        if not allow_source:
            raise InputError("sample_domain names source rows, and allow_source is False.")
        parts = torch.cat([row_by_row(of_source, rows[in_source]), row_by_row(of_target, rows[~in_source])])
        return parts.numpy()[np.argsort(np.argsort(~in_source, kind="stable"))]


def _column(values: Any, count: int, name: str) -> np.ndarray:
    column = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if column.shape not in ((count,), (count, 1)):
        raise InputError(f"{name} has the shape {column.shape}. Give one value for each of the {count} rows of X.")
    return column.ravel()


def _labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(n,) labels, and whether each is one. NaN, which differs from itself, is how pandas writes an empty cell."""
    labels = _column(y, count, "y")
    return labels, np.array([label == label and label not in _NO_LABEL for label in labels.tolist()])


def _in_source(domains: Any, count: int) -> np.ndarray:
    column = _column(np.full(count, domains) if np.isscalar(domains) else domains, count, "sample_domain")
    if column.dtype.kind not in "if":
        raise InputError("sample_domain takes numbers: 0 or more for the source, and negative ones for the target.")
    return column >= 0
