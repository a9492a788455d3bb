import re
import subprocess
import sys
from pathlib import Path

import pytest

import ujax

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_import_loads_no_heavy_library_and_touches_no_device():
    program = """
import sys, jax
options = dict(jax.config.values)
import ujax
assert jax.config.values == options
assert not {"flax.linen", "numpyro", "matplotlib", "sklearn"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # An error once a device is in use.
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_every_public_name_loads():
    assert all(getattr(ujax, name) for name in dir(ujax))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    if not examples:
        pytest.skip("This page has no example.")
    exec("\n".join(examples), {})
