"""What the package carries besides its classes."""

import inspect
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import warpverbs as wv
from support import run, run_script

COMMAND = sys.executable, "-m", "warpverbs"


def test_the_command_has_the_packages_version():
    assert wv.__version__ in run(*COMMAND, "--version")


def test_a_verbs_program_finds_the_drop_in():
    if shutil.which("ibv_devices") is None:
        pytest.skip("there is no ibv_devices")
    assert "wv0" in run(*COMMAND, "run", "--", "ibv_devices")


def test_programs_that_the_command_runs_do_not_inherit_pythons_signals():
    run(*COMMAND, "run", "--", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_a_program_links_the_library(tmp_path):
    (tmp_path / "main.cpp").write_text(
        "#include <cstdio>\n#include <warpverbs/status.hpp>\n"
        "int main() { std::puts(wv::to_string(wv::Status::peer_dead)); }"
    )
    folder = wv.get_library_dir()
    flags = f"-I{wv.get_include()}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lwarpverbs"
    run("c++", "main.cpp", *flags, cwd=tmp_path)
    assert run(tmp_path / "a.out") == "peer_dead\n"


def test_importing_it_loads_no_array_library_and_spoils_none():
    output = run_script("""
        print(sorted(sys.modules.keys() & {"numpy", "torch", "cupy"}))
        import importlib.util
        if importlib.util.find_spec("torch"):
            import torch
    """)
    assert output == "[]\n"


def test_a_missing_library_is_named_with_the_remedy(tmp_path):
    """The copy asks for a library that no machine has."""
    package = Path(wv.__file__).parent
    shutil.copytree(package, tmp_path / "warpverbs", ignore=shutil.ignore_patterns("bin", "lib"))
    (tmp_path / "warpverbs/lib").mkdir()
    for library in package.glob("lib/libwarpverbs.so.*"):
        changed = library.read_bytes().replace(b"libisal.so", b"libnone.so")
        (tmp_path / "warpverbs/lib" / library.name).write_bytes(changed)
    output = run(sys.executable, "-c", "import warpverbs", cwd=tmp_path, status=1)
    assert re.search(r"ImportError: warpverbs cannot load .* libnone\.so", output)
    assert "apt-get install libisal-dev" in output


def test_the_stubs_describe_the_binding():
    source = Path(wv.__file__).with_name("_core.pyi").read_text()
    exec("from __future__ import annotations\n" + source, stubs := {"__package__": "warpverbs"})

    def names(namespace):
        return {name for name in namespace if not name.startswith("_")}

    imported = {
        "annotations",
        "builtins",
        "Any",
        "Literal",
        "final",
        "DeviceHandle",
        "Time",
        "Stream",
    }
    assert names(stubs) - imported | {"version"} == names(vars(wv._core))
    for name, bound in inspect.getmembers(wv._core, inspect.isclass):
        if not issubclass(bound, Exception):
            declared = vars(stubs[name]) | inspect.get_annotations(stubs[name])
            assert names(declared) == names(vars(bound)), name
