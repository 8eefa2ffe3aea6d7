"""Exact nearest-neighbour search, for triplet mining, centre distances, graphs and retrieval."""

import functools
import sys
from typing import Any, Literal

import torch
from torch import Tensor

Metric = Literal["inner", "l2", "l1"]

_GPU_FAISS_MAX_K = 2048
_BLOCK_PAIRS = 2**26


@torch.no_grad()
def nearest(queries: Tensor, points: Tensor, k: int = 1, metric: Metric = "inner") -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest points, nearest first: (queries, k) scores and row numbers.

    Scores are inner products (cosines, for unit rows), squared Euclidean distances or L1 distances.
    Negate the queries to find the least similar by inner product. `k` is cut to the number of points.
    """
    queries, points = queries.detach().float().contiguous(), points.detach().float().contiguous()
    k = min(k, len(points))
    if not k or not len(queries):
        return queries.new_empty(len(queries), k), queries.new_empty(len(queries), k, dtype=torch.long)
    under_vmap = any(torch.func.debug_unwrap(rows) is not rows for rows in (queries, points))
    faiss = _faiss(queries.is_cuda) if (queries.is_cuda or queries.is_cpu) and not under_vmap else None
    if faiss is None or (queries.is_cuda and k > _GPU_FAISS_MAX_K):
        return _nearest_by_torch(queries, points, k, metric)
    code = {"inner": faiss.METRIC_INNER_PRODUCT, "l2": faiss.METRIC_L2, "l1": faiss.METRIC_L1}[metric]
    if queries.is_cuda:
        with torch.cuda.device(queries.device):  # faiss joins torch's stream on the current device only.
            return faiss.knn_gpu(_gpu_resources(), queries, points, k, metric=code, device=queries.device.index)
    faiss.omp_set_num_threads(torch.get_num_threads())
    scores, rows = faiss.knn(queries.numpy(), points.numpy(), k, metric=code)
    return torch.from_numpy(scores), torch.from_numpy(rows)


def _nearest_by_torch(queries: Tensor, points: Tensor, k: int, metric: Metric) -> tuple[Tensor, Tensor]:
    found = []
    for block in queries.split(max(1, _BLOCK_PAIRS // len(points))):
        if metric == "inner":
            scores = block @ points.T
        else:
            scores = torch.cdist(block, points, p=1) if metric == "l1" else torch.cdist(block, points).square()
        found.append(scores.topk(k, largest=metric == "inner"))
    return torch.cat([block.values for block in found]), torch.cat([block.indices for block in found])


@functools.cache
def _faiss(on_gpu: bool) -> Any:
    """The faiss module, or None where it cannot search on that device."""
    if sys.platform != "linux":  # There faiss and torch each bring an OpenMP, and the second to start aborts.
        return None
    try:
        import faiss
    except ImportError:
        return None
    if on_gpu:
        if not hasattr(faiss, "StandardGpuResources"):
            return None
        import faiss.contrib.torch_utils  # lets knn_gpu take CUDA tensors
    return faiss


@functools.cache
def _gpu_resources() -> Any:
    return _faiss(True).StandardGpuResources()
