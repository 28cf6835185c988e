"""scripts/versions.lock must follow pyproject.toml. scripts/lock writes it again."""

import re
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

LOCK = (ROOT / "scripts" / "versions.lock").read_text()
PINS = [Requirement(line) for line in LOCK.splitlines() if not line.startswith("#")]
OURS = [Requirement(text) for text in metadata.requires("fairweather")]


def required_by(name, extras, seen):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if requirement.marker is None or any(requirement.marker.evaluate({"extra": x}) for x in (*extras, "")):
            key = canonicalize_name(requirement.name), frozenset(requirement.extras)
            yield requirement
            if key not in seen:
                seen.add(key)
                yield from required_by(*key, seen)


def test_the_lock_fixes_every_package_that_the_tests_install():
    pinned = {pin.name: str(pin.specifier).removeprefix("==") for pin in PINS if pin.marker.evaluate()}
    for requirement in required_by("fairweather", ["dev"], set()):
        name = canonicalize_name(requirement.name)
        assert name == "fairweather" or pinned[name] in requirement.specifier, requirement


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_it_has_one_version_of_each_for_every_python_and_no_address(python):
    names = [pin.name for pin in PINS if pin.marker.evaluate({"python_full_version": f"{python}.0"})]
    assert len(names) == len(set(names)) and {"av", "onnxruntime", "ros-rclpy", "pdm-backend"} < set(names)
    assert not re.search(r"://|--|@", LOCK)


def test_every_library_that_the_product_calls_has_both_bounds():
    for requirement in OURS:
        if requirement.name != "fairweather" and '"dev"' not in str(requirement.marker):
            assert {bound.operator for bound in requirement.specifier} == {">=", "<"}, requirement
