"""How `--help` is laid out: commands in the order of use, and a long list of options under headings."""

from collections import defaultdict

import click

HEADINGS = {
    "Classes": ("open_set", "closed_set", "known", "rename", "names", "describe", "use_names"),
    "Method": ("method", "methods", "preset", "settings", "reject_rate", "finetune_rounds", "teacher"),
    "Few source labels": ("shots", "split_seed", "lists", "source_unlabelled"),
    "Backbone and preprocessing": (
        *("backbone", "backbones", "weights", "size", "crop", "interpolation", "precision", "views"),
        *("rotations", "own_statistics", "pixel_range", "bands"),
    ),
    "Images given as a list or a table": ("root", "classes", "path_column", "label_column"),
}
"""The parameters under each heading. All others come first, under "Options"."""
_MOST_WITHOUT_HEADINGS = 12


class Program(click.Group):
    """`featcache` or `heads`. Each command is listed with the whole first line of its help."""

    def __init__(self, name: str, help: str, commands: list[click.Command]) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        super().__init__(name, commands, help=help, context_settings=settings)
        click.version_option(package_name="featcache")(self)
        for command in commands:
            command.short_help = (command.help or "").partition("\n")[0]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        heading_of = {name: heading for heading, names in HEADINGS.items() for name in names}
        rows = defaultdict(list)
        for option in options:
            heading = heading_of.get(option.name or "") if len(options) > _MOST_WITHOUT_HEADINGS else None
            if row := option.get_help_record(ctx):
                rows[heading or "Options"].append(row)
        for heading in filter(rows.get, ("Options", *HEADINGS)):
            with formatter.section(heading):
                formatter.write_dl(rows[heading], col_max=24)
