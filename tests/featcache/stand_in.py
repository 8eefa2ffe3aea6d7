"""A backbone that needs no torch: a file's features follow from its bytes, and files that say "bad" fail.

Run as a script, it extracts IMAGES to OUT; as a Dask preload, it serves a worker.
"""

import os
import sys
import time
import zlib

import numpy as np

import featcache
import featcache.backbones.encoder

RECIPE = featcache.Recipe("stand-in", "0")
SECONDS_AN_IMAGE = float(os.environ.get("SECONDS_AN_IMAGE", "0"))


def features_of(data, views=1):
    rng = np.random.default_rng(zlib.crc32(data))
    return {"pooled": rng.random((views, 8), np.float32), "logits": rng.random((views, 3), np.float32)}


class StandIn:
    def __init__(self, recipe, device=None, statistics=None, threads=None):
        self.views, self.shift = recipe.views, statistics["shift"] if statistics else 0

    def encode(self, files):
        for file in files:
            time.sleep(SECONDS_AN_IMAGE)
            data = file.read_bytes()
            if data.startswith(b"bad"):
                yield "not a picture"
            else:
                yield {name: rows + self.shift for name, rows in features_of(data, self.views).items()}


def dask_setup(worker):
    featcache.backbones.encoder.Encoder = StandIn


if __name__ == "__main__":
    featcache.backbones.encoder.Encoder = StandIn
    try:
        print(featcache.extract(sys.argv[1], sys.argv[2], like=RECIPE).computed)
    except featcache.InputError as error:
        sys.exit(str(error))
