"""What an analyst would write with pandas and scikit-learn in place of the ujax command.

Run as: _table_peer.py METHOD FILE FOLDER [--picture]. It is told what each column of the customers
holds, and imports only what its method needs.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

method, path, folder = sys.argv[1:4]
table = pd.read_csv(path, parse_dates=["joined"])
numbers = table[["age", "visits"]].assign(
    spend=np.log(table["spend"]), joined=table["joined"].astype("int64")
)
flags = pd.get_dummies(table[["plan", "region", "autopay"]], dtype=float)
holed = np.c_[StandardScaler().fit_transform(numbers), flags]
z, known = np.nan_to_num(holed), table["segment"].notna()

if method == "cluster":
    from sklearn.cluster import KMeans

    found = KMeans(4, random_state=0).fit_predict(z)
elif method == "mixture":
    from sklearn.mixture import GaussianMixture

    found = GaussianMixture(4, random_state=0).fit_predict(z)
elif method == "cluster, no k":
    from sklearn.cluster import KMeans

    fits = [KMeans(k, random_state=0).fit(z) for k in range(1, 12)]
    drops = -np.diff([fit.inertia_ for fit in fits])
    found = fits[1 + np.argmax(drops[:-1] / drops[1:])].labels_
elif method == "mixture, no k":
    from sklearn.mixture import GaussianMixture

    fits = [GaussianMixture(k, random_state=0).fit(z) for k in range(1, 11)]
    found = min(fits, key=lambda fit: fit.bic(z)).predict(z)
elif method == "fill":
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    found = IterativeImputer(random_state=0).fit_transform(holed)
elif method == "map":  # scikit-learn has no map, so this has the same number of units.
    from sklearn.cluster import KMeans

    found = KMeans(round((5 * len(z) ** 0.5) ** 0.5) ** 2, random_state=0).fit_predict(z)
elif method == "anomalies":
    from sklearn.ensemble import IsolationForest

    found = IsolationForest(contamination=0.05, random_state=0).fit_predict(z)
elif method == "reduce":
    from sklearn.decomposition import PCA

    found = PCA(2).fit_transform(z)
elif method == "lvq":
    from sklearn.neighbors import KNeighborsClassifier

    found = KNeighborsClassifier().fit(z[known], table["segment"][known]).predict(z)
else:
    from sklearn.neural_network import MLPClassifier

    found = MLPClassifier(random_state=0).fit(z[known], table["segment"][known]).predict(z)

pd.DataFrame(found, index=table["acct"]).to_csv(f"{folder}/peer.csv")
if found.ndim == 1:
    groups = pd.concat([table[["age", "spend", "visits", "joined"]], flags], axis=1).groupby(found)
    groups.median().to_csv(f"{folder}/peer_profiles.csv")

if "--picture" in sys.argv:
    import matplotlib.pyplot as plt
    from sklearn.decomposition import PCA

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 3.8), layout="constrained")
    colours = pd.factorize(found)[0][:5000] if found.ndim == 1 else None
    left.scatter(*PCA(2).fit_transform(z[:5000]).T, c=colours, s=4)
    means = pd.DataFrame(z).groupby(found).mean() if found.ndim == 1 else np.corrcoef(z.T)
    figure.colorbar(right.imshow(means.T, aspect="auto"))
    figure.savefig(f"{folder}/peer.png", dpi=130)
