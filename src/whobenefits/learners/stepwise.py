"""Stepwise regression (add, drop and swap) by the sweep operator on a Gram matrix."""

import numpy as np
from scipy.linalg.blas import dger

_COLLINEARITY_TOLERANCE = 1e-5


def select_stepwise(
    gram: np.ndarray, costs: np.ndarray, initial_count: int, row_count: int, max_additions: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of columns whose gain exceeds their cost, and their least-squares coefficients.

    `gram` holds the cross-products of the candidate columns and, last, the response. A cost is in
    units of the residual variance, and a column that costs nothing is never dropped. The search
    begins from the first `initial_count` columns.
    """
    scale = np.sqrt(np.diag(gram)) + 1e-30
    swept = np.asfortranarray(gram / np.outer(scale, scale))
    is_selected = np.zeros(len(costs), dtype=bool)

    def sweep_column(index: int) -> None:
        pivot, column = swept[index, index], swept[:, index].copy()
        dger(-1 / pivot, column, column, a=swept, overwrite_a=True)
        swept[index, :] = swept[:, index] = column / abs(pivot)
        swept[index, index] = -1 / pivot
        is_selected[index] = not is_selected[index]

    for index in range(initial_count):
        if swept[index, index] > _COLLINEARITY_TOLERANCE:
            sweep_column(index)
    addition_count = 0
    for _ in range(4 * max_additions):
        penalties = (
            costs * max(swept[-1, -1], 1e-7) / max(row_count - 2 * is_selected.sum(), row_count / 4)
        )
        pivots, products = swept.diagonal()[:-1], swept[:-1, -1]
        net_gains = products**2 / np.maximum(np.abs(pivots), _COLLINEARITY_TOLERANCE) - penalties
        droppable = np.flatnonzero(is_selected & (costs > 0))
        if len(droppable) and net_gains[droppable].min() < 0:
            sweep_column(droppable[net_gains[droppable].argmin()])
            continue
        gains = np.where(is_selected | (pivots < _COLLINEARITY_TOLERANCE), -np.inf, net_gains)
        if gains.max() > 0 and addition_count < max_additions:
            sweep_column(int(gains.argmax()))
            addition_count += 1
            continue
        if not len(droppable):
            break
        # The gain from swapping each selected column for each unselected one.
        cross = swept[droppable, :-1]
        ratio = cross / pivots[droppable, None]
        swap_pivots = pivots - cross * ratio
        gains = (products - ratio * products[droppable, None]) ** 2 / np.maximum(
            swap_pivots, _COLLINEARITY_TOLERANCE
        )
        gains = np.where(
            is_selected | (swap_pivots < _COLLINEARITY_TOLERANCE), -np.inf, gains - penalties
        )
        gains -= net_gains[droppable, None]
        leaving, entering = np.unravel_index(gains.argmax(), gains.shape)
        if gains[leaving, entering] <= 0.02 * penalties.max():
            break
        sweep_column(int(droppable[leaving]))
        sweep_column(int(entering))
    selected_indices = np.flatnonzero(is_selected)
    return selected_indices, swept[selected_indices, -1] * scale[-1] / scale[selected_indices]
