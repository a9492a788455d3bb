import json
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_make_runs_every_experiment_that_the_results_cite():
    results, makefile = (
        (ROOT / name).read_text("utf-8") for name in ("docs/results.md", "Makefile")
    )
    scripts = {path.stem for path in ROOT.glob("experiments/[a-z]*.py")}
    cited = scripts & set(re.findall(r"(?:experiments/|`)(\w+)", results))
    assert cited and cited <= set(re.findall(r"\w+", makefile))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    if not examples:
        pytest.skip("This page has no example.")
    exec("\n".join(examples), {})


@pytest.mark.exhaustive
def test_the_whole_demo_runs(tmp_path):
    import demo

    demo.run(demo.main, ["--out", str(tmp_path)])
    lines = json.loads((tmp_path / "demo.json").read_text("utf-8"))
    assert lines.keys() == demo.TOUR.keys()
    assert not any(re.search(r"\b(nan|inf)\b", line) for line in lines.values())
