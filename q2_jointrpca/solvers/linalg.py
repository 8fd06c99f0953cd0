"""Dense linear algebra: principal axes, leading eigenpairs, and stacks of symmetric matrices.

In a stack, the last, contiguous axis indexes the matrices, so that each step is one vector
operation over all of them. That is several times faster than calling LAPACK once per matrix.
The packed form of a symmetric matrix is its lower triangle, row by row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

# Together these give leading eigenvalues within a few percent, even for pure noise.
OVERSAMPLING = 5
KRYLOV_DEPTH = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Axes:
    """The map from a solver's factor u to scores: ``(u - centre - covariates @ slopes) @ mixing``.

    The columns of the scores are orthogonal, and their norms are `singular_values`.
    """

    centre: np.ndarray
    mixing: np.ndarray
    singular_values: np.ndarray
    slopes: np.ndarray | None = None  # covariate columns x r

    def compute_scores(self, u: np.ndarray, design_matrix: np.ndarray) -> np.ndarray:
        if self.slopes is not None:
            u = u - design_matrix[1:].T @ self.slopes
        return (u - self.centre) @ self.mixing

    @cached_property
    def unmixing(self) -> np.ndarray:
        """The map from loadings on u to loadings on the scores; 0 for an axis without variance."""
        norms = np.linalg.norm(self.mixing, axis=0)
        norms[norms == 0] = 1
        return np.linalg.pinv(self.mixing / norms).T / norms

    def convert_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert `coefficients` on (u, 1, covariates) to the same fit on (scores, 1, ...)."""
        rank = len(self.centre)
        converted = coefficients.copy()
        converted[:, :rank] = coefficients[:, :rank] @ self.unmixing
        converted[:, rank] += coefficients[:, :rank] @ self.centre
        if self.slopes is not None:
            converted[:, rank + 1 :] += coefficients[:, :rank] @ self.slopes.T
        return converted

    def with_singular_values(self, singular_values: np.ndarray) -> "Axes":
        scales = singular_values / np.where(self.singular_values > 0, self.singular_values, 1)
        return replace(self, mixing=self.mixing * scales, singular_values=singular_values)

    def permute_axes(self, order: np.ndarray) -> "Axes":
        singular_values = self.singular_values[order]
        return replace(self, mixing=self.mixing[:, order], singular_values=singular_values)


def compute_principal_axes(u: np.ndarray, v: np.ndarray) -> tuple[Axes, np.ndarray]:
    """Return the thin SVD of the centred ``u @ v.T``: its axes, and its right singular vectors."""
    centre = u.mean(axis=0)
    triangle_u, triangle_v = (np.asarray(np.linalg.qr(f, mode="r")) for f in (u - centre, v))
    left, singular_values, right = np.linalg.svd(triangle_u @ triangle_v.T)
    mixing = triangle_v.T @ right.T
    vectors = v @ (triangle_u.T @ left / np.where(singular_values > 0, singular_values, 1))
    # Positive skewness of the loadings is a sign rule that ignores the order of the input.
    signs = np.where(np.einsum("ij,ij,ij->j", vectors, vectors, vectors) < 0, -1, 1)
    axes = Axes(centre=centre, mixing=mixing * signs, singular_values=singular_values)
    return axes, vectors * signs


def compute_adjusted_axes(
    u: np.ndarray, v: np.ndarray, design_matrix: np.ndarray, groups: np.ndarray | None
) -> tuple[Axes, np.ndarray]:
    """Return `compute_principal_axes` of the residuals of `u` on the covariates.

    The priors let a fit keep part of a covariate's effect in `u`. Moving that part to the
    covariate's coefficients changes no fitted value.
    """
    if len(design_matrix) == 1:
        return compute_principal_axes(u, v)
    is_removable = flag_group_constants(design_matrix, groups)
    slopes = np.zeros((len(design_matrix), u.shape[1]))
    slopes[is_removable] = np.linalg.lstsq(design_matrix[is_removable].T, u, rcond=None)[0]
    axes, vectors = compute_principal_axes(u - design_matrix[1:].T @ slopes[1:], v)
    return replace(axes, slopes=slopes[1:]), vectors


def flag_group_constants(design_matrix: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Flag the design columns that are constant within `groups`.

    Only those can be regressed out of scores that a group shares.
    """
    if groups is None:
        return np.ones(len(design_matrix), dtype=bool)
    first_member = np.unique(groups, return_index=True)[1][groups]
    return (design_matrix == design_matrix[:, first_member]).all(axis=1)


def compute_leading_eigenpairs(
    multiply_gram: Callable[[np.ndarray], np.ndarray], size: int, rank: int, tolerance: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rank` largest eigenvalues of a Gram operator, and their vectors as columns."""
    basis_size = max(2 * rank + 1, 8 if tolerance > 1e-3 else 20)
    if not rank:
        return np.zeros(0), np.zeros((size, 0))
    if size <= 2 * basis_size:
        values, vectors = np.linalg.eigh(multiply_gram(np.eye(size)))
    else:
        operator = LinearOperator((size, size), matvec=multiply_gram, dtype=np.float64)
        # A fixed start vector: the eigenpairs depend on it only within `tolerance`.
        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(operator, rank, ncv=basis_size, tol=tolerance, v0=start)
    leading = np.argsort(values)[::-1][:rank]
    return np.maximum(values[leading], 0), vectors[:, leading]


def approximate_eigenpairs(
    multiply_gram: Callable[[np.ndarray], np.ndarray], size: int, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Approximate the leading eigenpairs by a block Krylov method, which needs few products."""
    block_size = rank + OVERSAMPLING
    if not rank:
        return np.zeros(0), np.zeros((size, 0))
    if size <= block_size * KRYLOV_DEPTH:
        basis = np.eye(size)
        images = multiply_gram(basis)
    else:
        basis = np.zeros((size, 0))
        images = np.zeros((size, 0))
        image = np.random.default_rng(0).standard_normal((size, block_size))
        for _ in range(KRYLOV_DEPTH):
            block = image
            for _ in range(2):  # once is not enough if the image lies almost within the basis
                block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
            image = multiply_gram(block)
            basis = np.hstack((basis, block))
            images = np.hstack((images, image))
    values, vectors = np.linalg.eigh(basis.T @ images)
    return np.maximum(values[::-1][:rank], 0), basis @ vectors[:, ::-1][:, :rank]


def map_eigenvalues(
    function: Callable[[np.ndarray], np.ndarray], symmetric: np.ndarray
) -> np.ndarray:
    """Apply `function` to the eigenvalues of the matrices in the last two axes of `symmetric`."""
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def get_packed_size(size: int) -> int:
    return size * (size + 1) // 2


def pack_symmetric(matrices: np.ndarray) -> np.ndarray:
    return matrices[_get_triangle_indices(len(matrices))]


def unpack_symmetric(packed: np.ndarray, size: int) -> np.ndarray:
    return packed[_get_packed_indices(size)]


def pack_outer_products(vectors: np.ndarray, addend: np.ndarray | None = None) -> np.ndarray:
    """Return packed v v' for each column of `vectors`, plus `addend` in the leading block."""
    packed = np.empty((get_packed_size(len(vectors)), *vectors.shape[1:]))
    for row, vector in enumerate(vectors):
        target = packed[get_packed_size(row) : get_packed_size(row + 1)]
        np.multiply(vectors[: row + 1], vector, out=target)
        if addend is not None and row < len(addend):
            target += addend[row, : row + 1]
    return packed


def multiply_vectors(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij...,j...->i...", matrices, vectors)


def sum_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", left, right)


def invert_in_place(matrices: np.ndarray) -> None:
    """Invert a stack of positive definite `matrices` through their factors L D L'."""
    size = len(matrices)
    inverse_pivots = np.empty((size, *matrices.shape[2:]))
    # L D overwrites the lower triangle, and L' the upper.
    for k in range(size):
        if k:
            matrices[k:, k] -= multiply_vectors(matrices[k:, :k], matrices[:k, k])
        np.reciprocal(matrices[k, k], out=inverse_pivots[k])
        np.multiply(matrices[k + 1 :, k], inverse_pivots[k], out=matrices[k, k + 1 :])
    # The inverse of the trailing block is extended by one row and column at a time.
    for k in reversed(range(size)):
        matrices[k, k] = inverse_pivots[k]
        if k + 1 < size:
            factors = matrices[k, k + 1 :]
            solved = multiply_vectors(matrices[k + 1 :, k + 1 :], factors)
            matrices[k, k] += sum_products(factors, solved)
            matrices[k, k + 1 :] = np.negative(solved, out=matrices[k + 1 :, k])
    if not inverse_pivots.min(initial=1) > 0:
        raise np.linalg.LinAlgError("A matrix is not positive definite.")


_get_triangle_indices = cache(np.tril_indices)


@cache
def _get_packed_indices(size: int) -> np.ndarray:
    rows, columns = np.tril_indices(size)
    indices = np.empty((size, size), dtype=np.intp)
    indices[rows, columns] = np.arange(len(rows))
    indices[columns, rows] = np.arange(len(rows))
    return indices
