"""How often an audit's 95% interval covers the true accuracy: 1,000 simulated audits on each field task.

python -m benchmarks.audit CACHES, where CACHES holds a cache for each field domain, named as blood-jtsc.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

import featcache
import heads
from heads.evaluation.audit import measure, wilson

AUDITS = 1000
SIZES = (30, 100)


def tasks(folder: Path):
    """Each pair of a family's domains, both ways: on their shared classes, and as they are if that differs."""
    for first, second in itertools.permutations(sorted(folder.iterdir()), 2):
        if first.name.partition("-")[0] == second.name.partition("-")[0]:
            pair = featcache.open_cache(first), featcache.open_cache(second)
            shared = list(set(pair[0].classes) & set(pair[1].classes))
            closed = [cache.subset(np.flatnonzero(np.isin(cache.labels, shared))) for cache in pair]
            yield f"{first.name} > {second.name}, closed", heads.Inputs(*closed, open_set=False)
            if pair[0].classes != pair[1].classes:
                yield f"{first.name} > {second.name}, natural", heads.Inputs(*pair)


def main(folder: Path) -> None:
    method, rng = heads.find_method("auto"), np.random.default_rng(0)
    print("| Task | Images | Accuracy |", *(f"Coverage, {size} labels | Width over Wilson's |" for size in SIZES))
    for name, inputs in tasks(folder):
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
    main(Path(sys.argv[1]))
