import pytest
import torch
from safetensors.torch import load_file

import featcache
import heads
from heads.runs.method_losses import MethodLosses

SCHEDULE = featcache.Schedule(steps=3, batch_size=16)


@pytest.fixture
def setup(painted):
    def setup(**settings):
        method = heads.find_method("fosdanet").with_settings({"steps": 20, "repeats": 2, **settings})
        inputs = heads.Inputs(painted / "source.cache", painted / "target.cache", known=2, shots=2)
        return method, heads.load_problem(inputs, method)

    return setup


def cached_features(problem, examples):
    rows = {
        content: row
        for cache in problem.caches.all
        for content, row in zip(cache.hashes.tolist(), cache.features(), strict=True)
    }
    return torch.stack([torch.from_numpy(rows[example.content]) for example in examples])


def test_on_the_cached_features_it_is_the_methods_own_loss(setup):
    method, problem = setup(momentum=1.0)
    losses = MethodLosses(method, problem, problem.task(), SCHEDULE)
    batch = {name: column[1] for name, column in losses.batches.items()}
    expected = losses.method.loss(losses.net, losses.task, batch)
    assert {"instance", "similarity", "boundary", "outlier"} <= set(expected)
    features = cached_features(problem, losses.images(1)).requires_grad_()
    loss = losses(features, 1)
    torch.testing.assert_close(loss, sum(expected.values()), atol=1e-3, rtol=1e-3)
    assert torch.autograd.grad(loss, features)[0].any(1).all()


def test_the_loop_trains_the_last_stage_by_them_and_sees_only_the_shots(setup, painted):
    before, tuned = load_file(painted / "tiny.safetensors"), {}
    for by_losses in (True, False):
        method, problem = setup(backbone_losses=by_losses)
        recipe = heads.solve_with_finetuning(problem, method, 0, 1, schedule=SCHEDULE).problem.caches.target.recipe
        after = load_file(featcache.home() / "weights" / f"{recipe.weights_hash}.safetensors")
        tuned[by_losses] = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
        assert len(recipe.seen) == 4
    assert tuned == {True: {"layer4"}, False: {"layer4", "fc"}}
