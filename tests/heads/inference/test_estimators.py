import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from torch import nn

import featcache
import heads
from featcache import InputError
from heads import Estimator
from heads.layers import Affine, Concat, Max, UnitLength, linear
from heads.task import class_means

QUICK = {"epochs": 16, "batch_size": 16}


@dataclass(frozen=True)
class Means(heads.Method):
    """The nearest class mean, and unknown below a cosine."""

    open_set = True
    floor: float = 0.7

    def fit(self, task, seed=0):
        cosines = linear(UnitLength()(class_means(task.source, task.labels, task.classes)))
        floor = nn.Sequential(Max(), Affine(0, self.floor))
        head = nn.Sequential(cosines, Concat(nn.Identity(), floor), Affine(20), nn.Softmax(-1))
        return heads.Classifier(UnitLength(), head)


@pytest.fixture
def data():
    """Classes 3, 5 and 8 in both domains; the target is shifted, and its labels are masked in `y`."""
    rng = np.random.default_rng(0)
    truth, domain = np.tile([3, 5, 8], 40), np.repeat([1, -2], 60)
    X = 4 * np.eye(12)[truth] + rng.normal(0, 0.3, (120, 12)) + 0.3 * (domain < 0)[:, None]
    return X.astype(np.float32), np.where(domain < 0, -1, truth), domain, truth


@pytest.mark.parametrize("name", heads.METHODS)
def test_every_methods_settings_are_its_parameters(name):
    settings = heads.find_method(name).settings
    params = clone(Estimator(name)).get_params()
    assert {key: params[key] for key in settings} == settings
    assert len(params) == len(settings) + 5


def test_it_predicts_as_a_run_does_whatever_the_order_and_the_targets_labels(data, tmp_path):
    X, y, domain, truth = data
    for name, rows in (("source", domain > 0), ("target", domain < 0)):
        np.savez(tmp_path / f"{name}.npz", features=X[rows], labels=truth[rows])
        featcache.import_features(tmp_path / f"{name}.npz", tmp_path / name)
    run = heads.train(tmp_path / "source", tmp_path / "target", tmp_path / "run", method="dfr", settings=QUICK, seed=3)
    order = np.random.default_rng(1).permutation(len(X))
    tensors = (torch.from_numpy(array[order]) for array in (X, truth, domain))
    model = Estimator("dfr", random_state=3, **QUICK).fit(*tensors)
    expected = [row["confidence"] for row in heads.predictions(run, X[60:])]
    assert model.predict_proba(X[60:]).max(1) == pytest.approx(expected, abs=1e-6)
    assert model.predict(X[60:]).tolist() == truth[60:].tolist()
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert np.array_equal(clone(model).fit(X, y).predict_proba(X), model.predict_proba(X))

    mixed = model.embed(X[order], domain[order])
    assert np.array_equal(mixed, np.concatenate([model.embed(X[:60], 1), model.embed(X[60:])])[order])
    assert not np.allclose(model.embed(X, 1), model.embed(X))


def test_minus_one_is_unlabelled_and_never_unknown(data):
    X, y, domain, truth = data
    y[truth == 8] = -1
    model = Estimator(Means).fit(X, y, domain)
    assert model.classes_.tolist() == [3, 5, 6]
    assert model.predict(X[60:63]).tolist() == [3, 5, 6]
    assert model.score(X[60:], truth[60:]) == 1
    assert model.score(X[60:63], [3, 3, -1]) == 0.5
    names = np.array(["", "mug", "unknown"])[np.searchsorted([-1, 3, 5], y)]
    assert Estimator(Means).fit(X, names, domain).predict(X[60:63]).tolist() == ["mug", "unknown", "(unknown)"]
    assert Estimator(Means, open_set=False, random_state=None).fit(X, y, domain).classes_.tolist() == [3, 5]
    for taken in (-1, 5):
        with pytest.raises(InputError, match="unknown_label"):
            Estimator(Means, unknown_label=taken).fit(X, y, domain)


def test_changing_the_method_keeps_only_the_settings_that_were_chosen():
    model = clone(Estimator("dfr", lr=0.5)).set_params(method="source-only", dropout=0.1)
    params = model.get_params()
    assert (params["lr"], params["dropout"]) == (0.5, 0.1) and "alpha" not in params
    with pytest.raises(ValueError, match="Did you mean dropout"):
        model.set_params(drop_out=0.2)


def test_bad_input_is_named(data):
    X, y, domain, truth = data
    for arguments, message in [
        ((X, truth), "no target rows"),
        ((X, y[:-1]), "y has the shape"),
        ((X, np.minimum(y, 3), domain), "two or more"),
        ((X, y, domain > 0), "sample_domain takes numbers"),
        ((X[:, 0], y), "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            Estimator("probe").fit(*arguments)
    with pytest.raises(InputError, match="closed-set"):
        Estimator("probe", open_set=True).fit(X, y)
    with pytest.raises(NotFittedError):
        Estimator("probe").predict(X)


@pytest.mark.filterwarnings("ignore")
def test_it_works_in_skadas_pipelines_and_with_its_scorers(data):
    with sklearn.config_context(enable_metadata_routing=True):
        skada = pytest.importorskip("skada")
        from skada import metrics, model_selection

        X, y, domain, truth = data
        pipeline = skada.make_da_pipeline(StandardScaler(), skada.CORALAdapter(), Estimator("probe"))
        assert pipeline.fit(X, y, sample_domain=domain).score(X[60:], truth[60:], sample_domain=domain[60:]) == 1
        splits = model_selection.SourceTargetShuffleSplit(2, test_size=0.3, random_state=0)
        search = GridSearchCV(
            Estimator("probe"),
            {"c": [0.01, 100]},
            scoring=metrics.PredictionEntropyScorer(),
            cv=splits,
            error_score="raise",
        )
        assert search.fit(X, y, sample_domain=domain).best_params_ == {"c": 100}
        for scorer in (metrics.CircularValidation(), metrics.ImportanceWeightedScorer()):
            assert scorer(search.best_estimator_, X, y, sample_domain=domain) == pytest.approx(1)
