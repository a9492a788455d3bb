"""Every public call beside the peer that a user would otherwise pick, small, middling and large.

The data is generated here, in a shape that no default or kernel was tuned on.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import faiss
import jax
import minisom
import numpy as np
import tyro
from sklearn import cluster, decomposition, ensemble, metrics, mixture, neighbors, neural_network

import ujax
from _harness import measure, report
from ujax import anomaly, experts, gmm, kmeans, lvq, oja, sanger, som, vae, vq, wta

FEATURES, CLUSTERS, GRID = 12, 7, (9, 11)
KEY = jax.random.key(0)


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer_name: str = ""
    peer: Callable[[], Any] | None = None
    # Of our result and the peer's: a loss for each, lower being better.
    losses: Callable[[Any, Any], tuple[float, float]] | None = None
    most_rows: float = np.inf


def generate(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Seven tilted, heavy-tailed clusters of unequal size."""
    rng = np.random.default_rng(2027)
    centres = 2.5 * rng.normal(size=(CLUSTERS, FEATURES))
    tilts = rng.normal(size=(CLUSTERS, FEATURES, FEATURES)) / FEATURES**0.5
    y = rng.choice(CLUSTERS, rows, p=np.arange(3, 10) / 42)
    x = np.float32(rng.standard_t(8, (rows, FEATURES)))
    for c in range(CLUSTERS):
        x[y == c] = centres[c] + x[y == c] @ tilts[c]
    return x, y


def clustering(x: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    def theirs(k: int = CLUSTERS, seed: int = 0, rows: np.ndarray = x) -> Any:
        return cluster.KMeans(k, random_state=seed).fit(rows)

    def inertias(ours: Any, peer: Any) -> tuple[float, float]:
        return kmeans.inertia(ours[0], x) / len(x), -peer.score(x) / len(x)

    def run(seed: jax.Array) -> jax.Array:
        return kmeans.fit(jax.random.key(seed), x, CLUSTERS)[1].loss[-1]

    def silhouettes() -> list[float]:
        fits = (theirs(k).labels_ for k in range(2, 11))
        return [metrics.silhouette_score(x, labels, sample_size=4096) for labels in fits]

    state, model = kmeans.fit(KEY, x[:30_000], CLUSTERS)[0], theirs(rows=x[:30_000])
    online = cluster.MiniBatchKMeans(CLUSTERS, random_state=0).partial_fit(x[:300])
    labels, index = model.predict(x), faiss.IndexFlatL2(FEATURES)
    index.add(x[:200])
    yield Case("kmeans.fit", lambda: kmeans.fit(KEY, x, CLUSTERS), "KMeans", theirs, inertias)
    yield Case(
        "kmeans.fit",
        lambda: kmeans.fit(KEY, x, CLUSTERS),
        "KMeans, 10 starts",
        lambda: cluster.KMeans(CLUSTERS, n_init=10, random_state=0).fit(x),
        inertias,
    )
    yield Case(
        "kmeans.update",
        lambda: kmeans.update(state, x),
        "partial_fit",
        lambda: online.partial_fit(x),
    )
    yield Case(
        "kmeans.predict", lambda: kmeans.predict(state, x), "predict", lambda: model.predict(x)
    )
    yield Case("kmeans.inertia", lambda: kmeans.inertia(state, x), "score", lambda: model.score(x))
    yield Case(
        "nearest, 200 codes", lambda: ujax.nearest(x, x[:200]), "faiss", lambda: index.search(x, 1)
    )
    yield Case(
        "kmeans.select_k",
        lambda: kmeans.select_k(KEY, x, range(2, 11), method="silhouette"),
        "A loop",
        silhouettes,
        most_rows=30_000,
    )
    yield Case(
        "sweep, 16 seeds",
        lambda: ujax.sweep(run, seed=range(16)),
        "A loop",
        lambda: [theirs(seed=seed).inertia_ / len(x) for seed in range(16)],
        lambda *both: tuple(map(np.mean, both)),
        30_000,
    )
    yield Case(
        "wta.fit",
        lambda: wta.fit(KEY, x, CLUSTERS),
        "MiniBatchKMeans",
        lambda: cluster.MiniBatchKMeans(CLUSTERS, random_state=0).fit(x),
        lambda ours, peer: (wta.inertia(ours[0], x) / len(x), -peer.score(x) / len(x)),
    )
    yield Case(
        "silhouette",
        lambda: ujax.metrics.silhouette(x, labels),
        "scikit-learn",
        lambda: metrics.silhouette_score(x, labels),
        most_rows=30_000,
    )
    yield Case(
        "adjusted_rand_index",
        lambda: ujax.metrics.adjusted_rand_index(labels, y),
        "scikit-learn",
        lambda: metrics.adjusted_rand_score(labels, y),
    )
    yield Case(
        "sklearn.KMeans.fit",
        lambda: ujax.sklearn.KMeans(CLUSTERS, random_state=0).fit(x),
        "KMeans",
        theirs,
        lambda *both: tuple(model.inertia_ / len(x) for model in both),
    )


def maps(x: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    def theirs(rows: np.ndarray = x) -> Any:
        model = minisom.MiniSom(*GRID, FEATURES, sigma=2.0, random_seed=0)
        model.pca_weights_init(rows)
        model.train(rows, max(len(rows), 10_000), random_order=True)
        return model

    def errors(ours: Any, peer: Any) -> tuple[float, float]:
        return som.quantization_error(ours[0], x), peer.quantization_error(x)

    def quantizer(rows: np.ndarray = x) -> Any:
        model = faiss.ProductQuantizer(FEATURES, 2, 6)
        model.cp.min_points_per_centroid = 1
        model.train(rows)
        return model

    def distortions(ours: Any, peer: Any) -> tuple[float, float]:
        rebuilt = peer.decode(peer.compute_codes(x))
        return np.mean(vq.distortion(ours[0], x)), np.mean((x - rebuilt) ** 2) * FEATURES

    state, model = som.fit(KEY, x[:30_000], GRID)[0], theirs(x[:300])
    yield Case("som.fit", lambda: som.fit(KEY, x, GRID), "MiniSom", theirs, errors, 30_000)
    yield Case("som.update", lambda: som.update(state, x))
    for name in ("quantization_error", "topographic_error"):
        ours, peer = getattr(som, name), getattr(model, name)
        yield Case(
            f"som.{name}", lambda f=ours: f(state, x), "MiniSom", lambda f=peer: f(x), None, 30_000
        )

    classifier = lvq.fit(KEY, x[:30_000], y[:30_000])[0]
    rival = neighbors.KNeighborsClassifier(1).fit(classifier.prototypes, classifier.labels)
    yield Case("lvq.fit", lambda: lvq.fit(KEY, x, y))
    yield Case("lvq.predict", lambda: lvq.predict(classifier, x), "1-NN", lambda: rival.predict(x))

    codec, product = vq.fit(KEY, x[:30_000], 64, subspaces=2)[0], quantizer(x[:30_000])
    codes, packed = np.asarray(vq.compress(codec, x)), product.compute_codes(x)
    yield Case("vq.fit", lambda: vq.fit(KEY, x, 64, subspaces=2), "faiss", quantizer, distortions)
    yield Case(
        "vq.compress", lambda: vq.compress(codec, x), "faiss", lambda: product.compute_codes(x)
    )
    yield Case(
        "vq.decompress",
        lambda: vq.decompress(codec, codes),
        "faiss",
        lambda: product.decode(packed),
    )


def components(x: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    def residuals(ours: Any, peer: Any) -> tuple[float, float]:
        rebuilt = peer.inverse_transform(peer.transform(x))
        return np.mean(sanger.reconstruction_error(ours[0], x)), np.mean(
            (x - rebuilt) ** 2
        ) * FEATURES

    state, model = sanger.fit(KEY, x[:30_000], 4)[0], decomposition.PCA(4).fit(x[:30_000])
    online, code = decomposition.IncrementalPCA(4), model.transform(x)
    for name, rule in (("sanger", sanger), ("oja", oja)):
        ours, peer = (lambda r=rule: r.fit(KEY, x, 4)), (lambda: decomposition.PCA(4).fit(x))
        yield Case(f"{name}.fit", ours, "PCA", peer, residuals)
    yield Case(
        "sanger.update",
        lambda: sanger.update(state, x),
        "partial_fit",
        lambda: online.partial_fit(x),
    )
    yield Case(
        "sanger.encode", lambda: sanger.encode(state, x), "transform", lambda: model.transform(x)
    )
    yield Case(
        "sanger.decode",
        lambda: sanger.decode(state, code),
        "inverse_transform",
        lambda: model.inverse_transform(code),
    )


def mixtures(x: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    def theirs(k: int = CLUSTERS, rows: np.ndarray = x) -> Any:
        return mixture.GaussianMixture(k, random_state=0).fit(rows)

    def losses(ours: Any, peer: Any) -> tuple[float, float]:
        return -np.mean(gmm.log_prob(ours[0], x[:100_000])), -peer.score(x[:100_000])

    state, model = gmm.fit(KEY, x[:30_000], CLUSTERS)[0], theirs(rows=x[:30_000])
    yield Case("gmm.fit", lambda: gmm.fit(KEY, x, CLUSTERS), "GaussianMixture", theirs, losses)
    yield Case("gmm.update", lambda: gmm.update(state, x))
    yield Case(
        "gmm.log_prob",
        lambda: gmm.log_prob(state, x),
        "score_samples",
        lambda: model.score_samples(x),
    )
    yield Case(
        "gmm.predict_proba",
        lambda: gmm.predict_proba(state, x),
        "predict_proba",
        lambda: model.predict_proba(x),
    )
    yield Case(
        "gmm.sample", lambda: gmm.sample(state, KEY, len(x)), "sample", lambda: model.sample(len(x))
    )
    yield Case(
        "gmm.select_k",
        lambda: gmm.select_k(KEY, x, range(2, 11)),
        "A loop",
        lambda: [theirs(k).bic(x) for k in range(2, 11)],
        lambda ours, peer: (-max(ours.scores) / len(x), min(peer) / len(x)),
        30_000,
    )
    yield Case(
        "sklearn.GaussianMixture.fit",
        lambda: ujax.sklearn.GaussianMixture(CLUSTERS, random_state=0).fit(x),
        "GaussianMixture",
        theirs,
        lambda *both: tuple(-model.score(x) for model in both),
        30_000,
    )

    def forest(rows: np.ndarray = x) -> Any:
        return ensemble.IsolationForest(contamination=0.05, random_state=0).fit(rows)

    detector, trees = anomaly.fit(KEY, x[:30_000])[0], forest(x[:30_000])
    yield Case("anomaly.fit", lambda: anomaly.fit(KEY, x), "IsolationForest", forest)
    yield Case(
        "anomaly.score",
        lambda: anomaly.score(detector, x),
        "score_samples",
        lambda: trees.score_samples(x),
    )


def networks(x: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    target = np.float32(np.abs(x[:, 0]) + (y % 2) * x[:, 1])

    def theirs(rows: int | None = None) -> Any:
        return neural_network.MLPRegressor(random_state=0).fit(x[:rows], target[:rows])

    def errors(ours: Any, peer: Any) -> tuple[float, float]:
        return tuple(
            np.mean((p - target) ** 2) for p in (experts.predict(ours[0], x), peer.predict(x))
        )

    team = experts.init(KEY, x[:30_000], target[:30_000], 4, hidden=25)
    model, coder = theirs(300), vae.init(KEY, x[:30_000])
    yield Case(
        "experts.fit",
        lambda: experts.fit(KEY, x, target, 4, hidden=25),
        "MLPRegressor",
        theirs,
        errors,
        30_000,
    )
    yield Case(
        "experts.predict", lambda: experts.predict(team, x), "predict", lambda: model.predict(x)
    )
    yield Case("vae.encode", lambda: vae.encode(coder, x))


FAMILIES = {f.__name__: f for f in (clustering, maps, components, mixtures, networks)}


def main(
    rows: tuple[int, ...] = (300, 30_000, 3_000_000),
    families: tuple[str, ...] = tuple(FAMILIES),
    only: tuple[str, ...] = (),
) -> None:
    """``only`` keeps the calls whose names hold one of these words."""
    warnings.simplefilter("ignore")
    table = []
    for size in rows:
        x, y = generate(size)
        for case in (case for family in families for case in FAMILIES[family](x, y)):
            if size > case.most_rows or (only and not any(word in case.name for word in only)):
                continue
            ours = measure(case.ours, budget=0.5)
            row = {
                "call": case.name,
                "rows": size,
                "first, s": ours.first,
                "warm, ms": 1e3 * ours.warm,
            }
            if case.peer is not None:
                peer = measure(case.peer, budget=0.5, compiles=False)
                row |= {"peer": case.peer_name, "peer, ms": 1e3 * peer.warm}
                row["speed-up"] = peer.warm / ours.warm
                if case.losses is not None:
                    mine, other = map(float, case.losses(ours.result, peer.result))
                    row["loss over peer's"] = f"{mine / other:.3f}"
            print(row, flush=True)
            table.append(row)
    report("survey", table, ["scikit-learn", "faiss-cpu", "minisom"])


if __name__ == "__main__":
    tyro.cli(main)
