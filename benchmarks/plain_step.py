"""The baseline for training speed: DFR's head, stepped as most code would step it."""

import time

import torch
from torch import nn


def plain_steps(task, steps, clock=time.perf_counter):
    """Seconds for so many steps of three batches of 64: float32, default Adam, every core, features resident."""
    head = nn.Sequential(
        nn.Linear(task.dim, 512),
        nn.ReLU(),
        nn.BatchNorm1d(512),
        nn.Linear(512, 256),
        nn.ReLU(),
        nn.BatchNorm1d(256),
        nn.Linear(256, task.classes),
    ).to(task.device)
    optimiser = torch.optim.Adam(head.parameters(), lr=1e-3)

    def run(count):
        start = clock()
        for _ in range(count):
            batches = torch.randint(len(task.source), (3, 64), device=task.device)
            loss = sum(nn.functional.cross_entropy(head(task.source[rows]), task.labels[rows]) for rows in batches)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # waits for a GPU
        return clock() - start

    run(10)
    return run(steps)
