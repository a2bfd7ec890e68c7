"""Embedders that summarise signals on the nodes: degrees, clustering and eccentricity."""

from itertools import combinations, islice

import numpy as np

from whyood.graphs.base import BlockEmbedder
from whyood.graphs.blocks import Blocks, compute_histograms, compute_laplacian, from_spectrum

_ISOLATED = Blocks(np.zeros((1, 1, 1)), n_nodes=1)


class LDP(BlockEmbedder):
    """Local degree profile: histograms of each node's degree and of its neighbours'.

    Cai and Wang, 2018: the log degree, then its minimum, maximum, deviation and mean over the
    node and its neighbours. Weights are ignored.
    """

    def __init__(self, bins: int = 32) -> None:
        self.bins = bins

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return 5 * self.bins

    def _embed(self, blocks: Blocks) -> np.ndarray:
        return self._count_degrees(blocks) + blocks.isolated * self._count_degrees(_ISOLATED)

    def _count_degrees(self, blocks: Blocks) -> np.ndarray:
        near = blocks.looped > 0
        own = np.log(blocks.degrees)
        theirs = np.broadcast_to(own[:, None, :], near.shape)
        profile = [
            own,
            theirs.min(axis=2, where=near, initial=np.inf),
            theirs.max(axis=2, where=near, initial=0),
            theirs.std(axis=2, where=near),
            theirs.mean(axis=2, where=near),
        ]
        return np.hstack([compute_histograms(values, self.bins, 0, 10) for values in profile])


class _Characteristic(BlockEmbedder):
    """Characteristic functions of log degree and clustering, under weightings of the nodes."""

    points: int
    theta_max: float

    def _pool(self, blocks: Blocks, shares: np.ndarray, isolated_share: np.ndarray) -> np.ndarray:
        """Mean over all nodes, for block shares (graphs, m, k) and an isolated node's (m,)."""
        total = shares @ self._compute_waves(blocks)
        total += blocks.isolated * isolated_share[:, None] * self._compute_waves(_ISOLATED)[0]
        return total.reshape(len(total), -1) / blocks.n_nodes

    def _compute_waves(self, blocks: Blocks) -> np.ndarray:
        signals = np.stack([np.log(blocks.degrees + 1), blocks.clustering], axis=2)
        distinct, index = np.unique(signals, return_inverse=True)
        angles = distinct[:, None] * np.linspace(0.01, self.theta_max, self.points)
        waves = np.concatenate([np.cos(angles)[index], np.sin(angles)[index]], axis=2)
        return waves.reshape(len(signals), blocks.k, -1)


class FeatherGraph(_Characteristic):
    """Characteristic functions of node features under random walks of 1 to 5 steps.

    Rozemberczki and Sarkar, 2020. `stochastic=False` gives karateclub's values, whose walk
    divides weights by unweighted degrees and so grows without bound on weighted graphs.
    """

    def __init__(self, order: int = 5, points: int = 25, theta_max: float = 2.5, stochastic: bool = True) -> None:
        self.order = order
        self.points = points
        self.theta_max = theta_max
        self.stochastic = stochastic

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return 4 * self.points * self.order

    def _embed(self, blocks: Blocks) -> np.ndarray:
        walk, stay = blocks.walk(self.stochastic)
        visits = [walk.sum(axis=1, keepdims=True)]
        for _ in range(self.order - 1):
            visits.append(visits[-1] @ walk)
        return self._pool(blocks, np.hstack(visits), stay ** np.arange(1, self.order + 1))


class WaveletCharacteristic(_Characteristic):
    """Characteristic functions of node features, weighted by heat diffusion wavelets.

    Wang et al., 2021, as karateclub computes it: at each order, one part weights the nodes
    within reach equally, and one favours those whose wavelets differ. On a clique, every node has the
    same features, so edge weights make no difference.
    """

    def __init__(self, order: int = 5, points: int = 25, theta_max: float = 2.5, tau: float = 1.0) -> None:
        self.order = order
        self.points = points
        self.theta_max = theta_max
        self.tau = tau

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return 8 * self.points * self.order

    def _embed(self, blocks: Blocks) -> np.ndarray:
        values, vectors = np.linalg.eigh(compute_laplacian(blocks.weights))
        wavelets = from_spectrum(np.exp(-self.tau * values), vectors)
        gaps = [np.abs(wavelets - wavelets[:, [i]]).sum(axis=2) for i in range(blocks.k)]
        contrast = np.exp(np.stack(gaps, axis=1))
        within = np.stack(list(islice(blocks.reach(), self.order)), axis=1)
        weights = np.stack([within, within * contrast[:, None]], axis=2).reshape(len(within), -1, blocks.k, blocks.k)
        shares = (weights / weights.sum(axis=3, keepdims=True)).sum(axis=2)
        return self._pool(blocks, shares, np.ones(2 * self.order))


class GeoScattering(BlockEmbedder):
    """Geometric scattering: moments of node signals under lazy random-walk wavelets.

    Gao, Wolf and Hirn, 2019. The signals are log degree, eccentricity and clustering.
    Eccentricity is taken within a node's own component, so disconnected graphs work.
    `matrix_powers=False` gives karateclub's values: it raises each entry of its walk, which is
    not stochastic, to a power, in place of the matrix.
    """

    def __init__(self, matrix_powers: bool = True) -> None:
        self.matrix_powers = matrix_powers

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return 111

    def _embed(self, blocks: Blocks) -> np.ndarray:
        return self._compute_moments(blocks) + blocks.isolated * self._compute_moments(_ISOLATED)

    def _compute_moments(self, blocks: Blocks) -> np.ndarray:
        signals = np.stack([np.log(blocks.degrees + 1), _compute_eccentricity(blocks), blocks.clustering], axis=2)
        powers = [(blocks.walk(self.matrix_powers)[0] + np.eye(blocks.k)) / 2]
        for _ in range(5):
            last = powers[-1]
            powers.append(last @ last if self.matrix_powers else last * last)
        wavelets = [powers[j] - powers[j + 1] for j in range(5)]
        first = [np.abs(wavelet @ signals) for wavelet in wavelets]
        second = [np.abs(wavelets[b] @ first[a]) for a, b in combinations(range(4), 2)]
        parts = [_sum_powers([signals], 4), _sum_powers(first, 3), _sum_powers(second, 3)]
        return np.round(np.hstack(parts), 13)  # an exact zero must not vary by rounding


def _sum_powers(scales: list[np.ndarray], exponents: int) -> np.ndarray:
    """Sums over nodes of (graphs, k, signals) arrays, ordered by signal, scale and exponent."""
    power = values = np.stack(scales, axis=3)
    sums = []
    for _ in range(exponents):
        sums.append(power.sum(axis=1))
        power = power * values
    return np.stack(sums, axis=3).reshape(len(values), -1)


def _compute_eccentricity(blocks: Blocks) -> np.ndarray:
    steps, reached = np.zeros_like(blocks.degrees), np.ones_like(blocks.degrees)
    for within in blocks.reach():
        grew = within.sum(axis=2) > reached
        if not grew.any():
            break
        steps += grew
        reached = within.sum(axis=2)
    return steps
