"""Multinomial logistic regression, by L-BFGS.

It solves scikit-learn's problem, without the seconds that importing scikit-learn or torch's optimisers takes.
"""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_MOST_STEPS = 500
_MEMORY = 10
_TOLERANCE = 1e-3
"""Descent stops when the gradient's length has fallen by this factor."""


@torch.no_grad()
def logistic_regression(rows: Tensor, labels: Tensor, classes: int, c: float) -> tuple[Tensor, Tensor]:
    """The (classes, dim) weight and (classes,) bias that minimise `c` times the cross-entropy plus half |weight|²."""
    mean = rows.mean(0)
    centred = rows - mean  # The bias is not penalised, so centring changes only how fast descent is.
    bias_scale = centred.norm() / (len(rows) * min(classes, rows.shape[1])) ** 0.5 + 1e-3
    inputs = torch.cat([centred, bias_scale.expand(len(rows), 1)], 1)
    penalty = torch.ones_like(inputs[0])
    penalty[-1] = 0
    if classes == 2:  # The usual binary model has one weight vector, which is the difference of these two.
        penalty *= 2
    places = torch.arange(len(rows), device=rows.device)

    def objective(parameters: Tensor) -> tuple[float, Tensor]:
        log_probabilities = (inputs @ parameters.T).log_softmax(1)
        loss = -c * log_probabilities[places, labels].double().sum() + (penalty * parameters**2).double().sum() / 2
        errors = log_probabilities.exp_()
        errors[places, labels] -= 1
        return loss.item(), c * errors.T @ inputs + penalty * parameters

    parameters = _minimise(objective, inputs.new_zeros(classes, inputs.shape[1]))
    weight = parameters[:, :-1]
    return weight, parameters[:, -1] * bias_scale - weight @ mean


def _minimise(objective: Callable[[Tensor], tuple[float, Tensor]], point: Tensor) -> Tensor:
    loss, gradient = objective(point)
    enough = _TOLERANCE * gradient.norm()
    history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        if gradient.norm() <= enough:
            break
        step = -_inverse_hessian_times(gradient, history)
        for _ in range(30):  # Armijo's backtracking
            new_loss, new_gradient = objective(point + step)
            if new_loss <= loss + 1e-4 * (gradient * step).sum():
                break
            step = step / 2
        change = new_gradient - gradient
        if new_loss >= loss or (step * change).sum() <= 0:  # Rounding errors are all that is left.
            break
        history.append((step, change))
        point, loss, gradient = point + step, new_loss, new_gradient
    return point


def _inverse_hessian_times(gradient: Tensor, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion, over earlier steps and the changes of gradient that they made."""
    if not history:
        return gradient / gradient.norm()
    result, shares = gradient.clone(), []
    for step, change in reversed(history):
        shares.append((step * result).sum() / (step * change).sum())
        result -= shares[-1] * change
    step, change = history[-1]
    result *= (step * change).sum() / (change * change).sum()
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - (change * result).sum() / (step * change).sum()) * step
    return result
