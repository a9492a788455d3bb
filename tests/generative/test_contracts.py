import types

from contract import contract
from ujax import m1m2, m2, probe, tsvm, vae

SMALL = {"hidden": (), "latent": 2, "noisy": True}
LABELLED = {"labelled": True, "likelihood": "gaussian", **SMALL}

TestVAE = contract(vae, sweep={"learning_rate": [1e-3, 1e-2], "beta": [0.5, 1]}, **SMALL)
TestM2 = contract(m2, sweep={"alpha": [0.5, 2], "beta": [0.5, 1]}, **LABELLED)
TestM1M2 = contract(m1m2, objective="paper", sweep={"learning_rate": [1e-3, 1e-2]}, **LABELLED)
TestTSVM = contract(tsvm, labelled=True, landmarks=12, sweep={"width": [0.5, 1]})


def probe_init(key, x, y, **options):
    return probe.init(
        key, x, y, m1=vae.init(key, x, hidden=(), latent=2, likelihood="gaussian"), **options
    )


TestProbe = contract(
    types.SimpleNamespace(init=probe_init, update=probe.update),
    labelled=True,
    hidden=4,
    latents="means",
    fine_tune=True,
    sweep={"learning_rate": [1e-3, 1e-2]},
)
