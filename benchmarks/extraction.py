"""Images a second, from files to features, beside the loops that one would write with timm.

python -m benchmarks.extraction [resnet50] [siglip] [dinov2-small] [dinov2-base] [core] [large] [gpu]
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets.folder import default_loader

import featcache
from benchmarks.harness import DATA, DOMAINS, print_table
from featcache.backbones.names import TRANSFORMERS
from featcache.backbones.network import load_backbone
from featcache.backbones.torch_runner import TorchRunner

TRANSFORM = transforms.Compose(
    [
        transforms.Resize((256, 256)),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)
REPEATS = 3
BACKBONES = ("resnet50", *TRANSFORMERS)


def office31(count):
    """So many images, evenly from all three domains."""
    files = sorted((DATA / "office31").rglob("*.jpg"))
    return [files[place] for place in np.linspace(0, len(files) - 1, count).astype(int)]


def timm_loop(backbone, files, batch, workers=2, dtype=None, device="cpu"):
    model = load_backbone(featcache.make_recipe(backbone=backbone)).model
    return loader_loop(model, files, batch, workers, dtype, device)


class Files(Dataset):
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        return TRANSFORM(default_loader(self.files[number]))


def loader_loop(model, files, batch, workers, dtype, device):
    """A function that runs the loop once. Its workers stay, so that only the first call starts them."""
    layout = torch.channels_last if dtype else torch.contiguous_format
    model = model.eval().to(device, memory_format=layout)
    loader = DataLoader(Files(files), batch, num_workers=workers, persistent_workers=True, pin_memory=device != "cpu")

    def run():
        with torch.inference_mode(), torch.autocast(torch.device(device).type, dtype, enabled=dtype is not None):
            batches = (images.to(device, non_blocking=True, memory_format=layout) for images in loader)
            return len(torch.cat([model(images) for images in batches]).cpu())

    return run


def ours(backbone, files, device="cpu", precision=None):
    recipe = featcache.make_recipe(backbone=backbone, crop="center", precision=precision, device=device)
    encoder = featcache.Encoder(recipe, device)
    return lambda: len(list(encoder.encode(files)))


def compare(title, loops):
    """Each loop's best rate. They take turns, so that a busy moment of the machine falls on all alike."""
    rates = dict.fromkeys(loops, 0.0)
    for _ in range(REPEATS):
        for name, loop in loops.items():
            start = time.perf_counter()
            rates[name] = max(rates[name], loop() / (time.perf_counter() - start))
    rows = [[name, rate, f"{rates['featcache'] / rate:.2f}"] for name, rate in rates.items()]
    print_table([title, "Images/s", "featcache is so many times as fast"], rows)


def backbone_speed(backbone):
    files = office31(192 if backbone == "resnet50" else 96)
    loops = {
        "plain loop": timm_loop(backbone, office31(64), 32),
        "tuned loop": timm_loop(backbone, files, 8, dtype=torch.bfloat16),
        "featcache": ours(backbone, files),
        "featcache, bf16": ours(backbone, files, precision="bf16"),
    }
    compare(backbone, loops)


def core():
    """Processor time on one core, which other work on the machine disturbs less than it does wall time."""
    files, rows = office31(8), []
    torch.set_num_threads(1)
    for backbone in TRANSFORMERS:
        exact, int8 = (featcache.make_recipe(backbone=backbone, precision=each) for each in ("fp32", "int8"))
        encoders = [featcache.Encoder(recipe, "cpu", threads=1) for recipe in (exact, int8)]
        encoders.insert(0, TorchRunner(exact, {}, 1, torch.device("cpu")))
        times = np.min([[processor_seconds(encoder, files) for encoder in encoders] for _ in range(REPEATS)], 0)
        rows.append([backbone, *(1000 * times / len(files)), *(f"{ratio:.2f}" for ratio in times[:2] / times[2])])
    print_table(["ms an image", "torch, fp32", "OpenVINO, fp32", "int8", "Times torch", "Times OpenVINO's fp32"], rows)


def processor_seconds(encoder, files):
    start = time.process_time()
    list(encoder.encode(files))
    return time.process_time() - start


def large():
    """A real photograph, enlarged to 12 megapixels and given a sensor's noise so that it compresses like one."""
    pixels = np.asarray(Image.open(min(DOMAINS["dslr"].rglob("*.jpg"))).resize((4000, 3000)))
    noise = 3 * np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        for name, count, options in (("12mp.jpg", 32, {"quality": 92}), ("12mp.png", 16, {"compress_level": 1})):
            image.save(file := Path(folder, name), **options)
            loops = {
                "tuned loop": timm_loop("resnet50", [file] * count, 8, dtype=torch.bfloat16),
                "featcache": ours("resnet50", [file] * count),
            }
            compare(f"{name}, {file.stat().st_size / 1e6:.1f} MB", loops)


def gpu():
    files = office31(4110) * 4
    for backbone in BACKBONES:
        loader = timm_loop(backbone, files, 128, workers=16, dtype=torch.float16, device="cuda")
        compare(f"{backbone} on a GPU", {"16-worker loop": loader, "featcache": ours(backbone, files, "cuda")})


PARTS = {name: functools.partial(backbone_speed, name) for name in BACKBONES}
PARTS |= {"core": core, "large": large}
if torch.cuda.is_available():
    PARTS["gpu"] = gpu

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
