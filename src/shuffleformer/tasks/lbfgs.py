"""L-BFGS for a smooth convex function of a matrix. SciPy has one, but would add 140 MB to an install of 330."""

from collections import deque
from collections.abc import Callable

import numpy as np

HISTORY, TOLERANCE, HALVINGS = 10, 1e-6, 20


def minimise(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray, steps: int) -> np.ndarray:
    """`objective` gives the value and the gradient. Its curvature should be about one."""
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=HISTORY)
    for _ in range(steps):
        direction, shares = -gradient, []
        for move, change, curvature in reversed(history):
            shares.append(np.vdot(move, direction) / curvature)
            direction = direction - shares[-1] * change
        if history:
            direction = direction * (history[-1][2] / np.vdot(history[-1][1], history[-1][1]))
        for (move, change, curvature), share in zip(history, reversed(shares), strict=True):
            direction = direction + (share - np.vdot(change, direction) / curvature) * move
        for move in (direction / 2**halving for halving in range(HALVINGS)):
            new_value, new_gradient = objective(point + move)
            if new_value <= value + 1e-4 * np.vdot(gradient, move):
                break
        else:
            return point
        if (curvature := float(np.vdot(move, new_gradient - gradient))) > 0:
            history.append((move, new_gradient - gradient, curvature))
        gain, point, value, gradient = value - new_value, point + move, new_value, new_gradient
        if gain <= TOLERANCE * max(value, 1):
            break
    return point
