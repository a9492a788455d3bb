"""One of two processes on loopback: `python host.py PORT RANK FOLDER [die]`."""

import os
import sys
from pathlib import Path

import jax
import numpy as np

import ujax
from ujax import kmeans, wta
from ujax.core import checkpoint, driver, sharding

rng = np.random.default_rng(0)
X = np.float32(rng.normal(size=(1003, 3)) + 3 * np.sort(rng.integers(3, size=(1003, 1)), 0))
WEIGHT = rng.integers(3, size=len(X))


def runs(x, weight, mesh=None, checkpoint=None, monitor=None):
    key, data = jax.random.key(0), ujax.Batch(x, weight=weight)
    data = data if mesh is None else ujax.shard(data, mesh)
    start = wta.init(key, data, 4)
    options = {"epochs": 4, "batch_size": 50, "checkpoint": checkpoint}
    online = ujax.train(wta.update, start, data, **options)
    batch = kmeans.fit(key, x, 4, weight=weight, relocate=False, max_steps=5, mesh=mesh)
    swept = ujax.sweep(lambda a: a * start.prototypes, a=[1.0, 2.0, 3.0], mesh=mesh)
    return online, batch, swept


def bytes_sent_a_step(x, mesh):
    state, sent, total = kmeans.init(jax.random.key(0), X, 4), [], sharding.total

    def counted(tree, mesh):
        sent.append(sum(leaf.nbytes for leaf in jax.tree.leaves(tree)))
        return total(tree, mesh)

    sharding.total = counted
    ujax.converge(kmeans.update, state, x, max_steps=3, tol=0, mesh=mesh)
    sharding.total = total
    return sent


def die_after_two_epochs():
    save = checkpoint.save

    def last_save(path, saved):
        save(path, saved)
        if saved["run"]["rest"][1] == 2:
            os._exit(9)

    checkpoint.save, driver._CHECKPOINT_SECONDS = last_save, -1e9


if __name__ == "__main__":
    address, rank, folder = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2]), Path(sys.argv[3])
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh, own = (
        jax.sharding.Mesh(jax.devices(), ("rows",)),
        slice(500, None) if rank else slice(500),
    )
    if "die" in sys.argv:
        die_after_two_epochs()
    results = runs(X[own], WEIGHT[own], mesh, folder / "checkpoint")
    sent = [bytes_sent_a_step(np.tile(X[own], (times, 1)), mesh) for times in (1, 10)]
    try:
        ujax.converge(kmeans.update, kmeans.init(jax.random.key(0), X[own], 4), X[own], mesh=mesh)
    except ValueError as error:
        ujax.save(folder / f"result{rank}", (results, sent, str(error)))
