import importlib
import io
import json
import signal
import sys
from pathlib import Path

import jax
import pytest
from matplotlib.image import imread

from _common import Options, run

SCRIPTS = sorted(path.stem for path in Path(__file__).parent.parent.glob("experiments/[a-z]*.py"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_quick_mode_writes_pictures_and_numbers(name, tmp_path, monkeypatch):
    monkeypatch.delenv("UJAX_DATA", raising=False)
    run(importlib.import_module(name).main, ["--quick", "--out", str(tmp_path)])
    pictures, numbers = list(tmp_path.glob("*.png")), list(tmp_path.glob("*.json"))
    assert pictures and all(imread(path)[..., :3].std() > 0.01 for path in pictures)
    assert numbers and all(json.loads(path.read_text("utf-8")) for path in numbers)


@pytest.mark.parametrize("own_cache", [None, "mine"])
def test_only_a_command_line_run_sets_the_cache_and_ctrl_c(own_cache, tmp_path, monkeypatch):
    seen = []

    def main(options: Options):
        seen.append((jax.config.jax_compilation_cache_dir, signal.getsignal(signal.SIGINT)))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1")
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO()))
    cache = jax.config.jax_compilation_cache_dir
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        jax.config.update("jax_compilation_cache_dir", own_cache)
        run(main, [])
        run(main)
    finally:
        jax.config.update("jax_compilation_cache_dir", cache)
        signal.signal(signal.SIGINT, handler)
    assert seen == [
        (own_cache, signal.default_int_handler),
        (own_cache or str(tmp_path / "ujax" / "jax"), signal.SIG_DFL),
    ]
