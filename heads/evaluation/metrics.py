"""Scores against the target's labels, in percent."""

import numpy as np

from ..classifier import REJECTED


def score(predicted: np.ndarray, truth: np.ndarray, classes: int, open_set: bool) -> dict[str, float]:
    """Score (n,) class numbers or REJECTED against (n,) true ones; empty if there is nothing to score.

    In `truth`, -1 is not scored, and numbers from `classes` on are classes that the source lacks. An open-set
    task is right to reject those, and counts them as one class; in a closed-set task they are all wrong.
    Means are over the classes that the target holds.
    """
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    if not len(truth):
        return {}
    unknown = truth >= classes
    if open_set:
        truth = np.minimum(truth, classes)
    right = np.where(unknown, open_set & (predicted == REJECTED), predicted == truth)
    counts = np.bincount(truth)
    recall = 100 * np.bincount(truth, right)[counts > 0] / counts[counts > 0]
    metrics = {"accuracy": 100 * float(right.mean()), "mean_class_accuracy": float(recall.mean())}
    if open_set:
        metrics["os"] = float(recall.mean())
        if not unknown.all():
            metrics["os_star"] = float(recall[: len(recall) - int(unknown.any())].mean())
        if unknown.any():
            metrics["unk"] = float(recall[-1])
        if {"os_star", "unk"} <= metrics.keys():
            total = metrics["os_star"] + metrics["unk"]
            metrics["hos"] = 2 * metrics["os_star"] * metrics["unk"] / total if total else 0.0
    return metrics | {"scored_images": len(truth), "images_of_other_classes": int(unknown.sum())}


def headline(metrics: dict[str, float]) -> str:
    """The name of the one metric to compare by."""
    return "hos" if "hos" in metrics else "accuracy"
