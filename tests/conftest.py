import dataclasses
import os
import signal
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import featcache
import heads

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Parallel workers get a thread each. With more, they spin on one another's cores and take many times as long."""
    config.addinivalue_line("markers", "cuda: needs a CUDA GPU, and is skipped without one")
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("cuda")]
    if marked and featcache.choose_device().type != "cuda":
        for item in marked:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keep the tests out of the user's cache directory."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATCACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def real_data():
    if "FEATCACHE_TEST_DATA" not in os.environ:
        pytest.skip("FEATCACHE_TEST_DATA does not name a folder of real images")
    return Path(os.environ["FEATCACHE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def paint():
    """`paint(folder, {name: count}, seed)` writes class folders of noisy squares, of one colour a class."""
    from PIL import Image

    def paint(folder, counts, seed=0, haze=0):
        rng = np.random.default_rng(seed)
        for name, count in counts.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            colour = np.random.default_rng(zlib.crc32(name.encode())).uniform(0, 255, 3)
            for number in range(count):
                pixels = (colour + haze + rng.normal(0, 8, 3) + rng.normal(0, 20, (40, 48, 3))).clip(0, 255)
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{seed}-{number}.png")
        return folder

    return paint


@pytest.fixture(scope="session")
def painted(tmp_path_factory, paint):
    """A folder with the images source/ and target/, their caches by a tiny backbone, and a probe's run/."""
    import timm
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("painted")
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), folder / "tiny.safetensors")
    options = {"backbone": "test_resnet", "weights": folder / "tiny.safetensors", "size": 32, "precision": "fp32"}
    counts = {"mug": 10, "<b>pen": 10, "=1+1": 10}
    paint(folder / "source", counts)
    paint(folder / "target", counts, seed=1, haze=10)
    (folder / "target/mug/broken.png").write_bytes(b"no picture")
    caches = [featcache.extract(folder / name, folder / f"{name}.cache", **options) for name in ("source", "target")]
    heads.train(*caches, folder / "run", method="probe", settings={"c": 1000})
    return folder


@pytest.fixture(scope="session")
def blobs():
    """`blobs({name: count}, seed, shift)` gives features around one centre a class name, and their names."""

    def blobs(counts, seed=0, shift=0.0, width=24):
        def centre(name):
            return np.random.default_rng(zlib.crc32(name.lower().replace(" ", "_").encode())).normal(size=width)

        names = [name for name, count in counts.items() for _ in range(count)]
        noise = np.random.default_rng(seed).normal(0, 0.35, (len(names), width))
        return (np.stack([centre(name) for name in names]) + noise + shift * centre("shift") + 2).astype("f4"), names

    return blobs


@pytest.fixture
def imported(tmp_path):
    """`imported(name, features, labels, paths)` gives a cache of those features."""

    def imported(name, features, labels=None, paths=None):
        paths = [f"{name}/{row}.jpg" for row in range(len(features))] if paths is None else paths
        labels = {} if labels is None else {"labels": labels}
        np.savez(tmp_path / f"{name}.npz", features=features, paths=paths, **labels)
        return featcache.import_features(tmp_path / f"{name}.npz", tmp_path / name)

    return imported


@pytest.fixture(scope="session")
def suited():
    """`suited(method, task or cache)` adds stand-ins for the features of rotated images, if it needs them."""
    import torch

    from featcache.caches.index import build_index, features_key
    from featcache.caches.shards import read_shard, write_shard
    from featcache.caches.store import open_store

    def turned(rows):
        return np.stack([np.roll(rows, turn, 1) for turn in range(4)], 1)

    def suited(method, data):
        if not heads.find_method(method).uses_rotations:
            return data
        if isinstance(data, heads.Task):
            source, target = (torch.from_numpy(turned(rows.numpy())) for rows in (data.source, data.target))
            return dataclasses.replace(data, source_rotations=source, target_rotations=target)
        layers = {
            "pooled": data.features(views=True),
            "rotated": turned(data.features())[:, 1:].reshape(len(data), 1, -1),
        }
        with open_store(data.path) as store:
            shard = read_shard(write_shard(data.path, features_key(None, None), data.hashes, layers))
            places = np.zeros(len(data), int), np.arange(len(data))
            store.publish(build_index(store.index.record, data.paths, data.labels, data.hashes, [shard], places))
        return featcache.open_cache(data.path)

    return suited


@pytest.fixture
def pair(blobs, imported):
    """Source and target caches of three classes, a little shifted."""
    counts = {"bike": 20, "mug": 20, "pen": 20}
    return imported("source", *blobs(counts)), imported("target", *blobs(counts, seed=1, shift=0.4))


@pytest.fixture(scope="session")
def task_of(blobs):
    """`task_of(source_counts, target_counts)` gives a Task, and the target's class numbers."""
    import torch

    def task_of(source=(20, 20, 20), target=(20, 20, 20), open_set=False, width=24):
        def domain(counts, **options):
            features, names = blobs({str(number): count for number, count in enumerate(counts)}, width=width, **options)
            return torch.from_numpy(features)[:, None], torch.tensor([int(name) for name in names])

        rows, truth = domain(target, seed=1, shift=0.4)
        return heads.Task(*domain(source), rows, torch.full_like(truth, -1), len(source), open_set), truth

    return task_of


@pytest.fixture
def failing_cluster():
    """`failing_cluster()` starts two Dask workers on loopback, and gives options with which a call kills one."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    victims = []

    def kill_one(what, done, total):
        if done and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with ExitStack() as stack:

        def start(**options):
            cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local, **options)
            victims.append(stack.enter_context(cluster).workers[0].pid)
            return {"executor": stack.enter_context(featcache.connect(cluster.scheduler_address)), "progress": kill_one}

        yield start
    assert not victims, "no worker was killed"
