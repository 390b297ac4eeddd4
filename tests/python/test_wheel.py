"""The wheel that `cmake/dev.sh python` built and installed."""

import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

import matcheck


@pytest.fixture
def wheel():
    origin = importlib.metadata.distribution("matcheck").read_text("direct_url.json")
    path = Path(unquote(urlparse(json.loads(origin or "{}").get("url", "")).path))
    if path.suffix != ".whl":
        pytest.skip("matcheck was not installed from a wheel's file")
    return path


def test_auditwheel_tags_the_wheel_without_adding_a_library(wheel, tmp_path):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path, wheel]
    subprocess.run(command, check=True, env=os.environ | {"PATH": search_path})
    (repaired,) = tmp_path.glob("*manylinux*.whl")
    with zipfile.ZipFile(repaired) as archive:
        libraries = sorted(Path(x).name.partition(".")[0] for x in archive.namelist() if ".so" in x)
    assert libraries == ["_core", "libmatcheck_checker", "libmatcheck_preload"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
def test_the_backend_is_the_processors_widest(product):
    flags = Path("/proc/cpuinfo").read_text().split()
    widest = "AVX-512" if "avx512bw" in flags else "AVX2" if "avx2" in flags else "SSE4"
    a, b, c = product
    assert matcheck.verify(matcheck.mm(a, b), c).backend == widest


# Packs src/version as a module, and counts its builds.
BACKEND = """
import os, pathlib, zipfile

def build_wheel(folder, *_, **__):
    with open(os.environ["BUILDS"], "a") as builds:
        builds.write("+")
    name, info = "matcheck-1-py3-none-any.whl", "matcheck-1.dist-info"
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
        wheel.write("src/version", "matcheck_version.py")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: matcheck\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "matcheck_version.py,,\\n")
    return name
"""


def test_dev_sh_builds_again_exactly_when_the_sources_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BUILDS", str(tmp_path / "builds"))
    shutil.copytree(Path(__file__).parents[2] / "cmake", "cmake")
    for name in ("CMakeLists.txt", "LICENSE", "README.md", ".gitignore", "include"):
        Path(name).touch()
    Path("src").mkdir()
    Path("src/backend.py").write_text(BACKEND)
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["src"]'
    )
    venv.create("python", system_site_packages=True, symlinks=True)
    script = """need() { :; }; fetch_python() { python=$PWD/python/bin/python jobs=1; }
        source cmake/wheel.sh; update_wheel; "$python" -B -m matcheck_version"""
    for version, builds in ("1", "+"), ("1", "+"), ("2", "++"):
        Path("src/version").write_text(f"print({version})")
        os.utime("src/version", (0, 0))
        printed = subprocess.check_output(["bash", "-euc", script], text=True)
        assert (printed.strip(), Path("builds").read_text()) == (version, builds)
