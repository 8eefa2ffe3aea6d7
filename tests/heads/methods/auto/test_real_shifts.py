"""Floors for `auto`'s accuracy on real images, a few points under what it reaches on these small samples."""

from collections import Counter

import pytest

import featcache
import heads

A_CLASS = 16


def solved(source, target, method="auto", **protocol):
    method = heads.find_method(method)
    return heads.solve(heads.load_problem(heads.Inputs(source, target, **protocol), method), method, 0)


def of_classes(domain, names):
    return domain.subset([row for row, name in enumerate(domain.labels) if name in names])


def holds(result):
    low, high = result.classifier.notes["accuracy_range"]
    return low <= result.scores["accuracy"] <= high


def test_waste_photographs(real_data, tmp_path):
    """One test, since extracting takes most of the time."""

    def extracted(name):
        listing, taken, rows = featcache.list_images(real_data / "field/waste" / name), Counter(), []
        for row, label in enumerate(listing.labels):
            taken[label] += 1
            rows += [row] * (taken[label] <= A_CLASS)
        return featcache.extract(listing.subset(rows), tmp_path / name, backbone="siglip")

    studio, web = extracted("trashnet"), extracted("web")
    source, target = of_classes(studio, web.classes), of_classes(web, studio.classes)
    results = {
        "closed": solved(source, target, open_set=False),
        "no flag": solved(source, target),
        "one label a class": solved(source, target, open_set=False, shots=1),
        "back": solved(target, source, open_set=False),
        "new classes": solved(studio, web, open_set=True),
    }
    scores = {name: result.scores.get("hos", result.scores["accuracy"]) for name, result in results.items()}
    floors = {"closed": 88, "no flag": 88, "one label a class": 88, "back": 78, "new classes": 62}
    assert all(scores[name] >= floor for name, floor in floors.items()), scores
    assert all(map(holds, results.values()))


@pytest.mark.parametrize("names", [("amazon", "Caltech10"), ("Caltech10", "amazon")])
def test_weak_features_do_no_harm_and_are_no_new_classes(real_data, tmp_path, names):
    domains = [featcache.import_features(real_data / f"surf/{name}_SURF_L10.mat", tmp_path / name) for name in names]
    result = solved(*domains)
    assert result.scores["accuracy"] >= solved(*domains, "probe").scores["accuracy"] - 2
    assert (result.answers.labels == heads.REJECTED).float().mean() < 0.03
    assert holds(result)
