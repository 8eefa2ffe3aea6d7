import click
import pytest
from click.testing import CliRunner

from featcache_cli import featcache, heads

COMMANDS = [command for program in (featcache, heads) for command in program.main.commands.values()]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_no_option_given_twice_loses_a_value(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.multiple and (not option.is_flag or option.secondary_opts):
            name = max(option.opts, key=len)
            words = [name, *option.secondary_opts] if option.is_flag else [name, "1", option.opts[0], "2"]
            done = CliRunner().invoke(command, words)
            assert done.exit_code == 2 and name in done.stderr and "is given 2 times" in done.stderr
