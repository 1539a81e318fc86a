"""pyproject.toml names what the code imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PRODUCT = [Requirement(line) for line in PROJECT["dependencies"] + EXTRAS["registry"] + EXTRAS["dask"]]
OWN = {"streamrec", "tests", "docs", "benchmarks"}
# Of these two, each Python version imports one.
ZSTD = {"compression", "backports"}
RUN_AS_A_PROGRAM = {"grpcio-tools"}


def distributions_imported(*folders):
    modules = set()
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    tops, providers = {module.partition(".")[0] for module in modules}, packages_distributions()
    outside = tops - sys.stdlib_module_names - OWN - ZSTD
    return {canonicalize_name(name) for top in outside for name in providers.get(top, [top])}


def names(requirements):
    return {canonicalize_name(requirement.name) for requirement in requirements}


def test_every_import_is_declared_and_every_dependency_is_used():
    assert distributions_imported("streamrec", "migrations") == names(PRODUCT) - RUN_AS_A_PROGRAM


def test_the_tests_imports_are_declared():
    assert not distributions_imported("tests") - names([*PRODUCT, *map(Requirement, EXTRAS["test"])])


def test_every_dependency_has_a_lower_bound_for_ci_to_install():
    assert [each.name for each in PRODUCT if ">=" not in str(each.specifier)] == []
