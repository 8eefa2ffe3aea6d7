"""Runs the `sh` and `python` blocks of each page of the manual, in order, in a folder of its own.

The folder holds the class folders source/ and target/ and a flat folder new/. To be quick and need no network,
every published backbone is stood in for by an untrained ResNet-18 at 64 pixels.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

import featcache.backbones.recipe
import featcache.backbones.weights
from featcache_cli.featcache import main as featcache_main
from featcache_cli.heads import main as heads_main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CLASSES = ("back_pack", "bike", "lamp", "mug", "pen", "phone")
PROGRAMS = {"featcache": featcache_main, "heads": heads_main}
BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SPANS_LINES = re.compile(r"<<|^(for|while|if|cd|export) |^\w+=\S*$", re.MULTILINE)
NEEDS_A_SHELL = re.compile(r"[|&;<>$*`]")


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        yield text.count("\n", 0, match.start(3)), match[2], re.sub(f"(?m)^{match[1]}", "", match[3])


@pytest.fixture(scope="module")
def domains(tmp_path_factory, paint):
    folder = tmp_path_factory.mktemp("domains")
    paint(folder / "source", dict.fromkeys(CLASSES, 8))
    paint(folder / "target", dict.fromkeys(CLASSES, 6), seed=1, haze=10)
    (folder / "new").mkdir()
    for number, file in enumerate(sorted((folder / "target").glob("*/1-0.png")), 1):
        shutil.copy(file, folder / "new" / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def small_backbone(tmp_path_factory):
    import timm
    import torch
    from safetensors.torch import save_file

    weights = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18").state_dict(), weights)
    featcache.backbones.weights.adopt(weights)  # so that other processes find it too
    recipe, make = featcache.backbones.recipe.Recipe, featcache.backbones.recipe.Recipe.__init__

    @functools.wraps(make)
    def small(self, backbone, weights_hash, size=64, **others):
        make(self, "resnet18", weights_hash, size, **others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "__init__", small)
        patch.setattr(featcache.backbones.recipe, "full_name", lambda name: "resnet18")
        patch.setattr(featcache.backbones.recipe, "_fastest_precision", lambda *_: "fp32")
        patch.setattr(featcache.backbones.recipe, "published_weights", lambda name: (weights, ""))
        patch.setattr(featcache, "download", lambda name: weights)
        yield


def run_shell(script):
    script = script.replace("\\\n", " ")
    for command in [script] if SPANS_LINES.search(script) else script.splitlines():
        plain = not SPANS_LINES.search(command) and not NEEDS_A_SHELL.search(re.sub(r"'[^']*'| #.*", "", command))
        words = shlex.split(command, comments=True) if plain else []
        if words and words[0] in PROGRAMS:
            done = CliRunner().invoke(PROGRAMS[words[0]], words[1:], catch_exceptions=False)
            assert done.exit_code == 0, f"{command}\n{done.output}"
        else:
            shell = subprocess.run(["bash", "-euo", "pipefail", "-c", command], capture_output=True, text=True)
            assert shell.returncode == 0, f"{command}\n{shell.stdout}{shell.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.stem)
def test_the_examples_run(page, domains, small_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(domains, tmp_path / "user"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    session = types.ModuleType("__main__")
    for line, language, code in blocks(page):
        if language == "sh":
            run_shell(code)
        else:
            exec(compile("\n" * line + code, page, "exec"), vars(session))


def test_the_commands_that_are_shown_but_not_run_parse():
    shown = [
        shlex.split(line, comments=True)
        for page in PAGES
        for block in re.findall(r"(?s)```console\n(.*?)```", page.read_text(encoding="utf-8"))
        for line in re.findall(r"(?m)^(?:\$ )?((?:heads|featcache) .*)", block.replace("\\\n", " "))
    ]
    assert ["heads", "review", "runs/first"] in shown
    for program, command, *words in shown:
        PROGRAMS[program].commands[command].make_context(command, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readmes_figures_stand_on_the_pages_that_it_links():
    figure = re.compile(r"(?<![\d.])\d+\.\d+")
    section = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Figures")[2].partition("\n## ")[0]
    linked = "".join((ROOT / page).read_text(encoding="utf-8") for page in re.findall(r"\]\((docs/[^)#]+)", section))
    quoted = set(figure.findall(section))
    assert quoted and not quoted - set(figure.findall(linked))
