"""How often an audit's 95% interval covers the true accuracy: 1,000 simulated audits on each field task.

python -m benchmarks.audit
"""

import itertools

import numpy as np

import heads
from heads.evaluation.audit import measure, wilson

from .field_tasks import FIELD, cache, of_classes

AUDITS = 1000
SIZES = (30, 100)


def tasks():
    """Each field task on SigLIP's features: on its shared classes, and as it is if that differs."""
    for first, second in itertools.chain(*FIELD.values()):
        source, target = cache(first, "siglip"), cache(second, "siglip")
        closed = of_classes(source, target.classes), of_classes(target, source.classes)
        yield f"{first} > {second}, closed", heads.Inputs(*closed, open_set=False)
        if source.classes != target.classes:
            yield f"{first} > {second}, natural", heads.Inputs(source, target)


def main() -> None:
    method, rng = heads.find_method("auto"), np.random.default_rng(0)
    print("| Task | Images | Accuracy |", *(f"Coverage, {size} labels | Width over Wilson's |" for size in SIZES))
    for name, inputs in tasks():
        problem = heads.load_problem(inputs, method)
        answers, classes = heads.solve(problem, method).answers.labels.numpy(), problem.classes
        labels = [problem.caches.target.labels[row] for row in problem.target_rows]
        right = np.where(problem.truth < len(classes), problem.truth, heads.REJECTED) == answers
        accuracy, cells, by_count = 100 * right.mean(), [], {}
        for size in SIZES:
            covered, widths = 0, []
            for _ in range(AUDITS):
                drawn = rng.permutation(len(answers))
                found = size, int(right[drawn[:size]].sum())  # Nothing else decides the interval.
                if found not in by_count:
                    by_count[found] = measure(drawn, {place: labels[place] for place in drawn[:size]}, answers, classes)
                audit = by_count[found]
                covered += audit.low - 1e-9 <= accuracy <= audit.high + 1e-9
                low, high = wilson(found[1], audit.images)
                widths.append((audit.high - audit.low) / (100 * (high - low)))
            cells.append(f"{100 * covered / AUDITS:.1f} | {np.mean(widths):.2f} |")
        print(f"| {name} | {len(answers)} | {accuracy:.1f} |", *cells, flush=True)


if __name__ == "__main__":
    main()
