"""What unlabelled rows ask of a classifier. This extends M2, and is not in the paper.

    4 KL(q(y | x) ‖ q(y | x̃)) + H(q(y | x)) + 4 KL(mean q(y | x) ‖ p(y))

The first term is virtual adversarial training (Miyato, Maeda, Koyama and Ishii 2018): x̃ is a
noisy x, pushed the way that most changes the answer. The second asks for confident answers, and
the third keeps classes from swallowing each other. It stands on a prior p(y) that M2 estimates
as it learns, so classes need not be balanced.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.generative import labels
from ujax.numerics.sums import divide, normalize

_NOISE = 0.7  # How much of the likelihood's own noise x̃ gets.


def perturb(
    log_q: Callable[[Array], Array],
    key: Array,
    clean: Array,
    drawn: Array,
    target: Array,
    radius: Array,
) -> Array:
    """x̃: from ``clean`` toward ``drawn``, then ``radius`` further, away from class ``target``.

    ``target`` holds each row's log-probabilities, and ``radius`` one length a row.
    """
    # Where a draw equals the clean row the divergence is flat, and needs a nudge to have a slope.
    nudge = jax.random.normal(key, clean.shape[-1:], clean.dtype)
    noisy = clean + _NOISE * (drawn - clean) + 0.1 * radius[:, None] * normalize(nudge)[None]
    slope = jax.grad(lambda values: -(jnp.exp(target) * log_q(values)).sum())(noisy)
    # A confident row's slope is too small to square.
    direction = normalize(divide(slope, jnp.abs(slope).max(-1, keepdims=True)))
    return lax.stop_gradient(noisy + radius[:, None] * direction)


def penalty(log_q: Array, perturbed_log_q: Array, share: Array, prior: Array) -> Array:
    """The formula above, as a mean over rows whose ``share`` adds up to 1."""
    chex.assert_shape([log_q, perturbed_log_q], (len(share), len(prior)))
    target, q = lax.stop_gradient(log_q), jnp.exp(log_q)
    change = (jnp.exp(target) * (target - perturbed_log_q)).sum(-1)
    entropy = -(q * log_q).sum(-1)
    marginal = share @ q
    imbalance = (marginal * (jnp.log(marginal + 1e-8) - labels.log(prior))).sum()
    return share @ (4 * change + entropy) + 4 * imbalance
