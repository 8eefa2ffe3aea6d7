import dataclasses
import shutil
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import load_file

import featcache
from featcache import InputError, make_recipe
from featcache.backbones.names import model_of
from featcache.backbones.weights import tokenizer_file

FIRST, SECOND = "1" * 40, "2" * 40


def refusal(kind):
    return kind("refused", response=SimpleNamespace(headers={}, request=None))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub, with `files` by (commit, name), its `main` commit, and the `requests` that it got."""
    hub = SimpleNamespace(files={}, main=FIRST, requests=[], cache=tmp_path / "hub")

    def download(repository, name, revision, headers):
        hub.requests.append(name)
        commit, folder = revision or hub.main, hub.cache / f"models--{repository.replace('/', '--')}"
        found = hub.files.get((commit, name), refusal(errors.RemoteEntryNotFoundError))
        if isinstance(found, Exception):
            raise found
        for made in (folder / "refs", folder / "snapshots" / commit):
            made.mkdir(parents=True, exist_ok=True)
        if revision is None:
            (folder / "refs/main").write_text(commit)
        return shutil.copy(found, folder / "snapshots" / commit / name)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "home"))
    return hub


def test_a_recipe_outlives_a_change_upstream(hub, painted, tmp_path):
    weights = painted / "tiny.safetensors"
    (tmp_path / "changed").write_bytes(weights.read_bytes()[:-1] + b"!")
    hub.files = {(FIRST, "model.safetensors"): weights, (SECOND, "model.safetensors"): tmp_path / "changed"}
    recipe = make_recipe(backbone="test_resnet")
    shutil.rmtree(hub.cache)
    hub.main = SECOND
    assert (recipe.revision, make_recipe(backbone="test_resnet").revision) == (FIRST, SECOND)
    assert featcache.weights_file(recipe).read_bytes() == weights.read_bytes()
    with pytest.raises(InputError, match="not the version"):
        featcache.weights_file(dataclasses.replace(recipe, revision=""))


def test_a_repository_with_only_a_torch_file_is_asked_once(hub, painted, tmp_path):
    state = load_file(painted / "tiny.safetensors")
    torch.save(state, tmp_path / "w")
    hub.files = {(FIRST, "pytorch_model.bin"): tmp_path / "w"}
    for _ in range(2):
        torch.testing.assert_close(load_file(featcache.weights_file(make_recipe(backbone="test_resnet"))), state)
    assert hub.requests == ["model.safetensors", "pytorch_model.bin"]


def test_a_repository_outside_timm_is_asked_once(hub, painted, monkeypatch):
    elsewhere = model_of("test_resnet")._replace(repository="someone/network")
    for module in ("weights", "recipe_weights"):
        monkeypatch.setattr(f"featcache.backbones.{module}.model_of", lambda name: elsewhere)
    hub.files = {(FIRST, "model.safetensors"): painted / "tiny.safetensors"}
    for _ in range(2):
        assert "models--someone--network" in str(featcache.weights_file(make_recipe(backbone="test_resnet")))
    assert len(hub.requests) == 1


def test_downloading_siglip_fetches_its_tokenizer(hub, painted):
    hub.files = {
        (FIRST, name): painted / "tiny.safetensors" for name in ("open_clip_model.safetensors", "tokenizer.json")
    }
    weights = featcache.download("siglip")
    assert tokenizer_file("siglip", FIRST) == weights.with_name("tokenizer.json")
    assert len(hub.requests) == 2 and tokenizer_file("resnet50") is None


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (refusal(errors.GatedRepoError), "gated.*hf auth login"),
        (refusal(errors.RepositoryNotFoundError), "does not exist"),
        (refusal(errors.RemoteEntryNotFoundError), "has no model.safetensors"),
        (errors.LocalEntryNotFoundError("No route"), "No route.\nRun `featcache download resnet50`"),
    ],
)
def test_the_reason_is_the_real_one(hub, error, cause):
    hub.files = {(FIRST, "model.safetensors"): error}
    with pytest.raises(InputError, match=cause):
        featcache.download("resnet50")


def test_a_run_links_a_users_weights(painted):
    recipe = featcache.open_cache(painted / "source.cache").recipe
    assert (painted / "run/backbone.safetensors").samefile(featcache.weights_file(recipe))
