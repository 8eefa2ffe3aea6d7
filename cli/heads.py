"""The `heads` command."""

from .audit import audit
from .bench import bench
from .demo import demo
from .export import export
from .help_pages import Program
from .labels import labels
from .predict import nearest, predict
from .report import report
from .review import review
from .sweep import sweep
from .train import methods, train

main = Program(
    "heads",
    """Adapt an image classifier to a new domain, on cached features.

    The source is the images that have labels, and the target is the images that need them. Start with
    `heads train`, which writes a run: a folder with the model and its predictions.
    """,
    [train, report, review, audit, labels, predict, nearest, export, methods, sweep, bench, demo],
)
