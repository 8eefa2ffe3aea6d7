import re

import click
import pytest
from click.testing import CliRunner

from featcache_cli import featcache, heads
from featcache_cli.help_pages import HEADINGS

COMMANDS = [command for program in (featcache, heads) for command in program.main.commands.values()]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_no_option_given_twice_loses_a_value(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.multiple and (not option.is_flag or option.secondary_opts):
            name = max(option.opts, key=len)
            words = [name, *option.secondary_opts] if option.is_flag else [name, "1", option.opts[0], "2"]
            done = CliRunner().invoke(command, words)
            assert done.exit_code == 2 and name in done.stderr and "is given 2 times" in done.stderr


@pytest.mark.parametrize("program", [featcache.main, heads.main], ids=lambda program: program.name)
def test_help_lists_each_command_whole_and_explains_each_option(program):
    listing = " ".join(CliRunner().invoke(program, ["-h"]).stdout.split())
    for name, command in program.commands.items():
        assert f"{name} {command.help.splitlines()[0]}" in listing and command.help.splitlines()[0].endswith(".")
        page = CliRunner().invoke(program, [name, "--help"]).stdout
        for option in command.params:
            if isinstance(option, click.Option):
                assert option.help and not option.help.startswith("["), (name, option.name)
                assert f"\n  {option.get_help_record(click.Context(command))[0]}" in page


def test_a_long_list_of_options_has_headings():
    def headings(name):
        return re.findall(r"(?m)^(\w.*):$", CliRunner().invoke(heads.main, [name, "--help"]).stdout)

    assert headings("train") == ["Options", *HEADINGS] and headings("review") == ["Options"]
