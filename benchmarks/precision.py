"""Whether the default precision stands in for fp32: cosines on every domain, and the linear probe's accuracy.

python -m benchmarks.precision [cosine] [transformers] [fp32] [bf16]
"""

import dataclasses
import sys

import numpy as np

import featcache
import heads
from benchmarks.harness import (
    BACKBONES,
    CACHES,
    DATA,
    DOMAINS,
    OFFICE31,
    PHOTO_SKETCH,
    cache_of,
    print_table,
    task_name,
)
from featcache.backbones.names import TRANSFORMERS

SAMPLE = 48
TRANSFORMER_SAMPLE = 8


def features(recipe, files):
    return np.stack([result["pooled"][0] for result in featcache.Encoder(recipe).encode(files)])


def mean_cosines(backbone, precisions, domains, count):
    """For each precision, each domain's mean. They include the quicker decoding of all but fp32."""
    rng = np.random.default_rng(0)
    files = [file for path in domains for file in rng.choice(featcache.list_images(path).files, count, False)]
    recipe = featcache.make_recipe(backbone=backbone, precision="fp32")
    exact = features(recipe, files)
    for precision in precisions:
        found = features(dataclasses.replace(recipe, precision=precision), files)
        cosines = (found * exact).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(exact, axis=1)
        yield [f"{backbone}, {precision}", *(f"{mean:.4f}" for mean in cosines.reshape(-1, count).mean(1))]


def cosine():
    asked = (("resnet50", ("int8", "bf16")), ("dinov2", ("bf16",)))
    rows = (row for name, each in asked for row in mean_cosines(BACKBONES[name], each, DOMAINS.values(), SAMPLE))
    print_table(["Mean cosine to fp32", *DOMAINS], rows)


def transformers():
    field = {f"{path.parent.name}/{path.name}": path for path in sorted(DATA.glob("field/*/*")) if path.is_dir()}
    domains = field | DOMAINS
    rows = (row for name in TRANSFORMERS for row in mean_cosines(name, ["int8"], domains.values(), TRANSFORMER_SAMPLE))
    print_table(["Mean cosine to fp32", *domains], rows)


def probe(reference):
    """Against another precision: fp32, or bf16, which takes a quarter of the time."""
    method, tasks = heads.find_method("probe"), OFFICE31 + PHOTO_SKETCH

    def exact(domain):
        return featcache.extract(
            DOMAINS[domain], CACHES / f"resnet50-{reference}" / domain, crop="center", precision=reference
        )

    def row(name, cache):
        problems = (heads.load_problem(heads.Inputs(cache(source), cache(target)), method) for source, target in tasks)
        scores = [heads.solve(problem, method).scores["accuracy"] for problem in problems]
        return [name, *scores, f"{np.mean(scores[: len(OFFICE31)]):.2f}", f"{np.mean(scores):.2f}"]

    header = ["Probe on ResNet-50", *(task_name(*task) for task in tasks), "Office-31", "All"]
    print_table(header, (row(*each) for each in (("default", cache_of), (reference, exact))))


if __name__ == "__main__":
    parts = {"cosine": cosine, "transformers": transformers}
    for part in sys.argv[1:] or (*parts, "fp32"):
        parts[part]() if part in parts else probe(part)
