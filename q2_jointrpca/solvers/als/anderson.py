"""Anderson acceleration of a fixed-point iteration that ascends towards a maximum."""

from collections import deque

import numpy as np

# The number of recent steps that an extrapolation combines.
HISTORY_LENGTH = 6
# In standard deviations of the scores: the first extrapolation must not replace the axes.
INITIAL_RADIUS = 0.3
# An extrapolation is a step divided by its convergence rate, so this caps it at 200 steps.
MIN_RATE = 0.005
# Steps grow on the way out of a saddle point, but seldom by more than this factor at once.
MAX_STEP_GROWTH = 2


class AndersonAccelerator:
    """Extrapolates from recent iterates, within a trust radius.

    Lengths are measured with `weights`. Elements of a point beyond ``len(weights)`` are
    extrapolated with the same coefficients, but do not influence them.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights
        self._radius = INITIAL_RADIUS
        self._extrapolation_length = 0.0
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # weighted (point, step), and image
        self._weighted_changes: deque[np.ndarray] = deque(maxlen=HISTORY_LENGTH)
        self._image_changes: deque[np.ndarray] = deque(maxlen=HISTORY_LENGTH)

    def accepts(self, point: np.ndarray, image: np.ndarray) -> bool:
        """Return False if `point` was extrapolated and its step to `image` is invalid or long."""
        if self._last is None or not self._extrapolation_length:
            return True
        step = self._weigh(image - point)
        last_step = self._last[0][1]
        return bool(step @ step <= MAX_STEP_GROWTH**2 * (last_step @ last_step))

    def backtrack(self) -> np.ndarray:
        """Return the last accepted image, and shrink the trust radius."""
        assert self._last is not None
        self._radius = self._extrapolation_length / 4
        self._extrapolation_length = 0.0
        self._weighted_changes.clear()
        self._image_changes.clear()
        return self._last[1]

    def extrapolate(self, point: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Return the next point, given that the plain iteration maps `point` to `image`."""
        weighted = np.array((self._weigh(point), self._weigh(image - point)))
        last = self._last
        self._last = (weighted, image)
        if last is None:
            return image
        self._weighted_changes.append(weighted - last[0])
        self._image_changes.append(image - last[1])
        point_changes, step_changes = np.array(self._weighted_changes).swapaxes(0, 1)
        coefficients = _solve_coefficients(point_changes, step_changes, weighted[1])
        extrapolation = coefficients @ np.array(self._image_changes)
        length = float(np.linalg.norm(self._weigh(extrapolation)))
        self._radius = max(self._radius, 2 * self._extrapolation_length)
        self._extrapolation_length = min(length, self._radius)
        return image + extrapolation * (self._extrapolation_length / length) if length else image

    def _weigh(self, vector: np.ndarray) -> np.ndarray:
        return vector[: len(self._weights)] * self._weights


def _solve_coefficients(
    point_changes: np.ndarray, step_changes: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Return the coefficient of each recent change in Newton's correction to `step`.

    Plain Anderson mixing converges to any fixed point, including saddle points. Here a direction
    in which the iteration diverges is followed outwards instead.
    """
    gram = point_changes @ point_changes.T
    gram.flat[:: len(gram) + 1] += 1e-10 * gram.diagonal() + 1e-300
    inverse = np.linalg.inv(gram)
    rates, modes = np.linalg.eig(-inverse @ (point_changes @ step_changes.T))
    rates = np.where(rates.real < 0, -rates, rates)
    rates = np.where(abs(rates) < MIN_RATE, MIN_RATE, rates)
    return (modes @ (np.linalg.solve(modes, inverse @ (point_changes @ step)) / rates)).real
