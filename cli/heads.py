"""The `heads` command."""

import click

from .audit import audit
from .bench import bench
from .demo import demo
from .export import export
from .labels import labels
from .predict import nearest, predict
from .report import report
from .review import review
from .sweep import sweep
from .train import methods, train


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="featcache")
def main() -> None:
    """Adapt an image classifier to a new domain, on cached features."""


main.add_command(train)
main.add_command(sweep)
main.add_command(bench)
main.add_command(methods)
main.add_command(predict)
main.add_command(labels)
main.add_command(export)
main.add_command(nearest)
main.add_command(report)
main.add_command(review)
main.add_command(audit)
main.add_command(demo)
