"""Seconds an epoch for M1 beside plain PyTorch, and for M2 beside Pyro's enumerated SVI.

Each pair has the same networks, batch and optimiser, and binarises MNIST afresh in each step.
An epoch is over the first ``rows`` images, and times are scaled to all 60,000.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import jax
import numpy as np
import pyro
import pyro.distributions as dist
import torch
import tyro
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from torch import nn
from torch.nn import functional as F

import ujax
from _harness import measure, report
from ujax import m2, vae
from ujax.generative.labels import Mixed

BATCH, LABELLED, LATENT, CLASSES, RATE = 250, 50, 50, 10, 1e-3
Epoch = Callable[[], float]


def mlp(*widths: int) -> nn.Module:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


def gaussian(outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean, raw = outputs.chunk(2, -1)
    return mean, F.softplus(raw) + 1e-4


def torch_m1(x: torch.Tensor) -> Epoch:
    encoder, decoder = mlp(784, 500, 500, 2 * LATENT), mlp(LATENT, 500, 500, 784)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], RATE)

    def step(rows: torch.Tensor) -> float:
        bits = torch.bernoulli(x[rows])
        mean, scale = gaussian(encoder(bits))
        logits = decoder(mean + scale * torch.randn_like(mean))
        kl = ((mean**2 + scale**2 - 1) / 2 - scale.log()).sum()
        loss = (F.binary_cross_entropy_with_logits(logits, bits, reduction="sum") + kl) / len(rows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: np.mean([step(rows) for rows in torch.randperm(len(x)).split(BATCH)])


def pyro_m2(x: torch.Tensor, y: torch.Tensor) -> Epoch:
    """M2 as in Pyro's tutorial, but with one optimiser step a batch and no validation."""
    pyro.clear_param_store()
    pyro.enable_validation(False)
    classifier = mlp(784, 500, CLASSES)
    encoder, decoder = mlp(784 + CLASSES, 500, 2 * LATENT), mlp(LATENT + CLASSES, 500, 784)
    known, unknown = torch.where(y >= 0)[0], torch.where(y < 0)[0]
    share = len(known) / len(y)

    def beside(rows: torch.Tensor, one_hot: torch.Tensor) -> torch.Tensor:
        return torch.cat([rows.expand(*one_hot.shape[:-1], -1), one_hot], -1)

    def model(parts: list[Any]) -> None:
        pyro.module("networks", nn.ModuleList([classifier, encoder, decoder]))
        for name, bits, label, weight in parts:
            with pyro.plate(name, len(bits)), pyro.poutine.scale(scale=weight / len(bits)):
                prior = dist.OneHotCategorical(logits=torch.zeros(CLASSES))
                one_hot = pyro.sample(f"y {name}", prior, obs=label)
                z = pyro.sample(f"z {name}", dist.Normal(torch.zeros(LATENT), 1).to_event(1))
                logits = decoder(beside(z, one_hot.expand(*z.shape[:-1], -1)))
                pyro.sample(f"x {name}", dist.Bernoulli(logits=logits).to_event(1), obs=bits)
            if label is not None:
                pyro.factor("alpha", -0.1 * F.cross_entropy(classifier(bits), label))

    @config_enumerate
    def guide(parts: list[Any]) -> None:
        for name, bits, label, weight in parts:
            with pyro.plate(name, len(bits)), pyro.poutine.scale(scale=weight / len(bits)):
                if label is None:
                    label = pyro.sample(
                        f"y {name}", dist.OneHotCategorical(logits=classifier(bits))
                    )
                    label = label.expand(-1, len(bits), -1)
                q = dist.Normal(*gaussian(encoder(beside(bits, label))))
                pyro.sample(f"z {name}", q.to_event(1))

    svi = SVI(model, guide, pyro.optim.Adam({"lr": RATE}), TraceEnum_ELBO(max_plate_nesting=1))

    def step(rows: torch.Tensor) -> float:
        drawn = known[torch.randint(len(known), (LABELLED,))]
        labelled = (
            "labelled",
            torch.bernoulli(x[drawn]),
            F.one_hot(y[drawn], CLASSES).float(),
            share,
        )
        return svi.step([labelled, ("unlabelled", torch.bernoulli(x[rows]), None, 1 - share)])

    return lambda: np.mean([step(r) for r in unknown[torch.randperm(len(unknown))].split(BATCH)])


def ujax_epoch(rule: Any, state: Any, data: Any, **options: Any) -> Epoch:
    def epoch() -> float:
        nonlocal state
        key = jax.random.key(int(state.step))
        state, history = ujax.train(rule.update, state, data, key=key, batch_size=BATCH, **options)
        return float(history.loss[0])

    return epoch


def main(parts: tuple[Literal["m1", "m2"], ...] = ("m1", "m2"), rows: int = 10_000) -> None:
    """Time the ``parts`` on the first ``rows`` training images."""
    mnist, key, table = ujax.data.mnist(), jax.random.key(0), []
    x, y = mnist.x_train[:rows], np.where(np.arange(rows) < 100, mnist.y_train[:rows], -1)
    same = {"latent": LATENT, "learning_rate": RATE, "weight_decay": 0}
    contenders: dict[str, dict[str, Callable[[], Epoch]]] = {
        "m1": {
            "PyTorch": lambda: torch_m1(torch.tensor(x)),
            "ujax": lambda: ujax_epoch(vae, vae.init(key, x, hidden=(500, 500), **same), x),
        },
        "m2": {"Pyro": lambda: pyro_m2(torch.tensor(x), torch.tensor(y).long())},
    }
    for summed in (CLASSES, 2):
        contenders["m2"][f"ujax, summed={summed}"] = lambda summed=summed: ujax_epoch(
            m2,
            m2.init(key, x, y, objective="paper", hidden=500, summed=summed, **same),
            ujax.Batch(x, y),
            sampler=Mixed(LABELLED),
        )

    for part in parts:
        peer = None
        for name, start in contenders[part].items():
            timing = measure(start(), repeats=2, budget=np.inf)
            peer = peer or timing.warm
            table.append(
                {
                    "model": part.upper(),
                    "library": name,
                    f"first {rows:,} rows, s": timing.first,
                    "warm epoch, s": timing.warm * 60_000 / rows,
                    "speed-up": peer / timing.warm,
                    "loss in the third pass": timing.result,
                }
            )
    report("generative", table, peers=["torch", "pyro-ppl", "numpyro"])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
