"""Runs benchmarks. Each is a module bench_NAME beside this one, with a function run(bench)."""

import argparse
import importlib
from pathlib import Path

from bench import Bench

from harness.product import TESTS, Product


def main():
    here = Path(__file__).parent
    known = sorted(path.stem.removeprefix("bench_") for path in here.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="tools/dev bench")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(known)}; by default all"
    )
    parser.add_argument("--runs", type=int, help="how often to repeat each measurement")
    parser.add_argument("--build-dir", default=TESTS.parent / "build")
    parser.add_argument("--torch-env", type=Path, help="a virtual environment with PyTorch")
    parser.add_argument("--pythons", type=Path, help="a directory with a Python of each version")
    options = parser.parse_args()
    for name in options.names:
        if name not in known:
            parser.error(f"there is no benchmark {name!r}, only: {', '.join(known)}")
    if options.runs is not None and options.runs < 1:
        parser.error(f"--runs must be at least 1, not {options.runs}")

    bench = Bench(Product(options.build_dir), options.torch_env, options.runs, options.pythons)
    for name in options.names or known:
        importlib.import_module(f"bench_{name}").run(bench)


if __name__ == "__main__":
    main()
