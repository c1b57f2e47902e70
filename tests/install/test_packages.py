"""Each way to install, on a machine that has nothing else of hangsight's."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness.hosts import run
from harness.job import Job, family
from harness.product import TESTS, Product

# What manylinux_2_28 lets a wheel take from the system, of all that we might.
FROM_THE_SYSTEM = re.compile(
    r"(ld|ld-linux.*|lib(c|dl|m|pthread|rt|gcc_s|nss_\w+|resolv|stdc\+\+))[-.]"
)


def libraries_of(pid):
    return {Path(name) for name in re.findall(r"/.*\.so.*", Path(f"/proc/{pid}/maps").read_text())}


@pytest.fixture
def diagnose(product, other_machine, tmp_path, cleanup):
    """Checks the verdict of the install at a prefix, and returns the job, which still hangs."""

    def with_install_at(prefix, preload=None):
        program = shutil.copy(product.build / "examples/skipped_collective", tmp_path)
        stand_ins = shutil.copytree(product.stand_ins, tmp_path / "stand-ins", symlinks=True)
        job = Job(Product(tmp_path, prefix=prefix), tmp_path / "job", [other_machine])
        cleanup.callback(job.stop)
        command = [prefix / "bin/hangsight", "run", "--", program]
        job.start(other_machine, command, LD_PRELOAD=preload, LD_LIBRARY_PATH=stand_ins)
        job.await_finding(kind="diverged", culprits=[2], proven=True)
        job.await_text("skipped an all_reduce at skipped_collective.cpp:")
        return job

    return with_install_at


def assert_self_contained(job, prefix):
    (watcher,) = job.watchers()
    rank = next(pid for pid in family(job.processes[0].pid)[2:] if pid != watcher)
    assert prefix / "lib/hangsight/libhangsight-unwind.so" in libraries_of(rank)
    for library in libraries_of(watcher) | libraries_of(rank):
        assert (
            prefix in library.parents
            or library.parent.name == "stand-ins"
            or FROM_THE_SYSTEM.match(library.name)
        )


def test_pip_installs_from_a_git_url(from_git, diagnose):
    venv, _ = from_git
    assert_self_contained(diagnose(venv), venv)


@pytest.mark.parametrize("python", ["own", "3.9"], indirect=True)
def test_wheel_installs_for_any_python_and_uninstalls(packages, python, diagnose, tmp_path):
    venv = tmp_path / "venv"
    run(python, "-m", "venv", venv)
    before = {path for path in venv.rglob("*") if path.is_file()}
    run(venv / "bin/pip", "install", "--no-index", packages(".whl"))
    assert_self_contained(diagnose(venv), venv)
    run(venv / "bin/pip", "uninstall", "--yes", "hangsight")
    left = {path for path in venv.rglob("*") if path.is_file()} - before
    assert [path for path in left if path.suffix != ".pyc" or "hangsight" in str(path)] == []


def test_tarball_works_after_a_move_to_a_path_with_a_space(packages, diagnose, tmp_path):
    run("tar", "-xf", packages(".tar.gz"), "-C", tmp_path)
    (unpacked,) = tmp_path.glob("hangsight-*")
    prefix = unpacked.rename(tmp_path / "my tools")
    assert_self_contained(diagnose(prefix), prefix)


def test_deb_installs_with_what_debian_always_has(packages, diagnose, tmp_path):
    root = tmp_path / "root"
    database = root / "var/lib/dpkg"
    for directory in ("info", "updates"):
        (database / directory).mkdir(parents=True)
    needs = run("dpkg-query", "--status", "libc6", "libgcc-s1", "libstdc++6")
    (database / "status").write_text(needs)
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", "--force-not-root,bad-path"]
    run(*dpkg, "--install", packages(".deb"))
    assert_self_contained(diagnose(root / "usr"), root / "usr")
    run(*dpkg, "--purge", "hangsight")
    assert not (root / "usr").exists()


def test_cmake_installs_what_works_without_its_build_tree(product, diagnose, tmp_path):
    run("cmake", "--install", product.build, "--prefix", tmp_path / "prefix")
    diagnose(tmp_path / "prefix")
    assert (
        tmp_path / "prefix/share/hangsight/clusters/slurm-task-prolog.sh"
    ).stat().st_mode & 0o100


def test_portable_build_passes_scenarios(from_git, product, tmp_path):
    """Its compiler, its libraries and the headers of its glibc are not those of the other tests."""
    scenarios = [TESTS / f"scenarios/test_{name}.py" for name in ("loader", "mismatch")]
    options = [
        f"--installed={from_git[0]}",
        f"--build-dir={product.build}",
        f"--basetemp={tmp_path}",
    ]
    pytest_ = [sys.executable, "-m", "pytest", "--numprocesses=4", "-m", "not alone"]
    assert subprocess.run([*pytest_, *options, *scenarios]).returncode == 0


def test_proof_does_not_wait_for_the_wall_clock(from_git, product, diagnose, tmp_path):
    diagnose(from_git[0], shutil.copy(product.build / "tests/libtest_clock_ahead.so", tmp_path))


def test_backlog_is_not_that_of_old_headers(from_git, diagnose):
    (watcher,) = diagnose(from_git[0]).watchers()
    listeners = [line for line in run("ss", "-Hltnp").splitlines() if f"pid={watcher}," in line]
    allowed = min(65535, int(Path("/proc/sys/net/core/somaxconn").read_text()))
    assert {int(line.split()[2]) for line in listeners} == {allowed}


def test_bundled_libraries_come_before_those_of_the_job(from_git, host, tmp_path):
    venv, _ = from_git
    for library in (venv / "lib/hangsight").iterdir():
        (tmp_path / library.name).touch()
    done = Product(tmp_path, prefix=venv).command(host, "path", LD_LIBRARY_PATH=tmp_path)
    assert (done.stdout, done.stderr) == (f"{venv}/lib/libhangsight.so\n", "")


def test_library_brings_no_search_path_or_runtime_into_a_job(from_git):
    dynamic = run("readelf", "--dynamic", from_git[0] / "lib/libhangsight.so")
    assert "PATH" not in dynamic
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert all(FROM_THE_SYSTEM.match(name) and "stdc++" not in name for name in needed)


def test_wheel_is_manylinux_for_any_python(packages, package_env):
    wheel = packages(".whl")
    assert "-py3-none-manylinux_2_28_" in wheel.name
    shown = " ".join(run(package_env / "bin/auditwheel", "show", wheel).split())
    oldest_glibc = re.search(
        r'consistent with the following platform tag: "manylinux_2_(\d+)', shown
    )
    assert int(oldest_glibc[1]) <= 28


def test_wheel_has_a_licence_for_all_that_it_bundles(packages):
    owners = {
        **{"libbz2": "bzip2", "libdw": "elfutils", "libelf": "elfutils", "libz": "libzlib"},
        **{"libhangsight-unwind": "libunwind", "libprotobuf-lite": "libprotobuf"},
        **{"libzstd": "zstd", "liblzma": "liblzma", "libsodium": "libsodium"},
    }
    compiled_in = ["asio", "cli11", "fmt", "libstdc++", "nlohmann_json", "spdlog", "xxhash"]
    names = "\n".join(zipfile.ZipFile(packages(".whl")).namelist())
    assert set(re.findall(r"/lib/hangsight/(.*)\.so", names)) == set(owners)
    assert set(re.findall(r"/hangsight/licenses/([^/\n]*)/.", names)) == {
        *owners.values(),
        *compiled_in,
    }
