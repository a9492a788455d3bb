"""k-means on a few thousand rows, in NumPy: done long before `ujax.kmeans` would have compiled."""

import numpy as np

_SMALL_PRODUCT = 2**18


def squared_distances(z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Centres × rows."""
    return _handicaps(z, centres) + np.einsum("ij,ij->i", z, z)


def nearest(z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The index of each row's centre."""
    return _handicaps(z, centres).argmin(0)


def means(z: np.ndarray, weight: np.ndarray, labels: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """The mean of each label's rows, or if it has none its row of ``empty``."""
    members = (labels == np.arange(len(empty))[:, None]) * weight
    mass = members.sum(1, keepdims=True)
    return np.divide(members @ z, mass, out=empty.copy(), where=mass > 0)


def sample(rng: np.random.Generator, z: np.ndarray, weight: np.ndarray, k: int) -> np.ndarray:
    """Rows drawn without replacement, with chances by weight."""
    return z[np.resize(np.argsort(rng.exponential(size=len(z)) / weight), k)]


def plus_plus(rng: np.random.Generator, z: np.ndarray, weight: np.ndarray, k: int) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    chosen, closest, lengths = [], np.full(len(z), np.inf), np.einsum("ij,ij->i", z, z)
    for count in range(k):
        running = np.cumsum(weight * (closest + 1e-200) if count else weight)
        tries = 2 + int(np.log(k)) if count else 1
        drawn = np.searchsorted(running, rng.random(tries) * running[-1])
        left = np.clip(_handicaps(z, z[drawn]) + lengths, 0, closest)
        best = np.argmin(left @ weight)
        chosen.append(drawn[best])
        closest = left[best]
    return z[chosen]


def lloyd(z: np.ndarray, weight: np.ndarray, centres: np.ndarray, steps: int = 12) -> np.ndarray:
    """The centres once hardly a row changes sides, or after so many ``steps``."""
    labels = np.full(len(z), -1)
    for _ in range(steps):
        last, labels = labels, nearest(z, centres)
        centres = means(z, weight, labels, centres)
        if np.mean(last != labels) < 0.005:
            break
    return centres


def _handicaps(z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Squared distances, less |z|²."""
    products, doubled = np.empty((len(centres), len(z))), -2 * centres
    # BLAS would thread a larger product, and its threads would then spin beside XLA's for 0.1 s.
    size = max(_SMALL_PRODUCT // centres.size, 128)
    for first in range(0, len(z), size):
        np.matmul(doubled, z[first : first + size].T, out=products[:, first : first + size])
    products += np.einsum("ij,ij->i", centres, centres)[:, None]
    return products
