"""Our BM3D beside the `bm3d` package: PSNR, CPU time, scaling and memory.

    python benchmarks/denoising.py ../shared/data [quality] [scaling]

The noise is simulated: white, Gaussian and not clipped, on a scale of 0 to 255. Both sides get one thread and the true
sigma. Settings were chosen on other images.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data as photographs

from sonocad.denoising import bm3d, estimate_sigma
from sonocad.denoising.engines import reference_package

PARTS = ("scaling", "quality")
SCANS = {"Ultrasound": "busi/Dataset_BUSI_with_GT/benign/benign (1).png", "MR": "brain_t1/images/0002.jpg"}


def timed(function: Callable, *args: Any, **settings: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*args, **settings), time.process_time() - start


def add_noise(clean: np.ndarray, sigma: int) -> np.ndarray:
    return np.random.default_rng(sigma).normal(clean, sigma)


def psnr(image: np.ndarray, clean: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.mean((image - clean) ** 2))


def quality(data: Path) -> None:
    package = reference_package()
    profile = package.BM3DProfile()
    profile.num_threads = 1
    images = {name: np.asarray(Image.open(data / path).convert("L"), float) for name, path in SCANS.items()}
    bm3d(np.eye(16), 1)
    print("| Image | Sigma | Estimated | PSNR | `bm3d` | Difference | CPU s | `bm3d` | Times faster |")
    print("|---" * 9 + "|")
    for name, clean in (images | {"Photograph": photographs.camera().astype(float)}).items():
        for sigma in 10, 25, 50:
            noisy = add_noise(clean, sigma)
            ours, our_time = timed(bm3d, noisy, sigma, threads=1)
            theirs, their_time = timed(package.bm3d, noisy / 255, sigma / 255, profile)
            our_psnr, their_psnr = psnr(ours, clean), psnr(255 * theirs, clean)
            print(
                f"| {name}, {clean.shape[1]} x {clean.shape[0]} | {sigma} | {estimate_sigma(noisy):.1f} "
                f"| {our_psnr:.2f} | {their_psnr:.2f} | {our_psnr - their_psnr:+.2f} "
                f"| {our_time:.2f} | {their_time:.1f} | {their_time / our_time:.0f} |",
                flush=True,
            )


def first_call() -> float:
    return timed(bm3d, np.eye(16), 1)[1]


def square(side: int) -> tuple[float, float]:
    """CPU seconds with the defaults (all cores, noise estimated), and the process's peak memory in MB."""
    first_call()
    noisy = add_noise(np.tile(photographs.camera()[::2, ::2], (side // 256, side // 256)), 25)
    seconds = timed(bm3d, noisy)[1]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def scaling() -> None:
    """Each figure comes from a process of its own."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            print(
                f"First call: {pool.apply(first_call):.1f} s to compile, {pool.apply(first_call):.1f} s once cached\n"
            )
            print("| Side | CPU s | CPU s per megapixel | Peak memory, MB |\n|---|---|---|---|")
            for side in 256, 512, 1024, 2048:
                seconds, peak = pool.apply(square, (side,))
                print(f"| {side} | {seconds:.2f} | {seconds / side**2 * 1e6:.2f} | {peak:.0f} |", flush=True)
        del os.environ["NUMBA_CACHE_DIR"]
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS)
    options = parser.parse_args()
    if "scaling" in options.parts:  # First, because a child's peak memory starts from its parent's.
        scaling()
    if "quality" in options.parts:
        quality(options.data)


if __name__ == "__main__":
    main()
