import importlib
import json
from pathlib import Path

import pytest
from matplotlib.image import imread

from _common import run

SCRIPTS = sorted(path.stem for path in Path(__file__).parent.parent.glob("experiments/[a-z]*.py"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_quick_mode_writes_pictures_and_numbers(name, tmp_path, monkeypatch):
    monkeypatch.delenv("UJAX_DATA", raising=False)
    run(importlib.import_module(name).main, ["--quick", "--out", str(tmp_path)])
    pictures, numbers = list(tmp_path.glob("*.png")), list(tmp_path.glob("*.json"))
    assert pictures and all(imread(path)[..., :3].std() > 0.01 for path in pictures)
    assert numbers and all(json.loads(path.read_text("utf-8")) for path in numbers)
