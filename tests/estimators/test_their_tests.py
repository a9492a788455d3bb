"""scikit-learn's tests of the estimators that ours stand in for, from the installed package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ujax


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "modules",
    [
        ["cluster.tests.test_k_means"],
        ["mixture.tests.test_gaussian_mixture", "mixture.tests.test_mixture"],
    ],
)
def test_scikit_learns_own_tests_pass_but_for_the_listed_differences(modules, tmp_path):
    paths = os.pathsep.join(map(str, [Path(__file__).parent, Path(ujax.__file__).parents[1]]))
    command = [sys.executable, "-m", "pytest", "-p", "stand_in", "-p", "no:cacheprovider"]
    command += ["--tb=short", "--pyargs", *(f"sklearn.{module}" for module in modules)]
    environment = os.environ | {"PYTHONPATH": paths}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 30
