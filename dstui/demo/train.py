"""This is one rank of the demo: data-parallel logistic regression, with a real bug in how rank 2 caches batches."""

import ctypes
import math
import mmap
import os
import random
import socket
import struct
import sys
import tempfile
import time

RANK = int(os.environ.get("RANK", 0))
WORLD = int(os.environ.get("WORLD_SIZE", 1))
FEATURES = 16
BATCH = 64
STEPS = 200
MIB = 1 << 20
VECTOR = struct.Struct(f"{FEATURES + 1}d")


def receive(link: socket.socket) -> tuple[float, ...]:
    data = link.recv(VECTOR.size, socket.MSG_WAITALL)
    if len(data) < VECTOR.size:
        raise ConnectionError("Connection closed by peer")
    return VECTOR.unpack(data)


def all_reduce(values: list[float], links: list[socket.socket]) -> list[float]:
    """It returns the mean over all ranks, by way of rank 0."""
    if RANK:
        links[0].sendall(VECTOR.pack(*values))
        return list(receive(links[0]))
    mean = [sum(column) / WORLD for column in zip(values, *map(receive, links), strict=True)]
    for link in links:
        link.sendall(VECTOR.pack(*mean))
    return mean


def gradient_and_loss(weights: list[float]) -> list[float]:
    total = [0.0] * (FEATURES + 1)
    for _ in range(BATCH):
        sample = [random.gauss(0, 1) for _ in weights]
        label = sum(sample[::2]) > sum(sample[1::2])
        guess = 1 / (1 + math.exp(-sum(weight * value for weight, value in zip(weights, sample, strict=True))))
        parts = [*((guess - label) * value for value in sample), -math.log(max(guess if label else 1 - guess, 1e-9))]
        total = [so_far + part / BATCH for so_far, part in zip(total, parts, strict=True)]
    return total


def cache_batch(cache: mmap.mmap, step: int, in_shm: bool) -> None:
    """Nothing is ever evicted. In /dev/shm that ends in SIGBUS, and elsewhere in a write to freed memory."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(cache))
    if not in_shm and step > 64:
        cache.close()
    ctypes.memset(address + step * MIB, 1, MIB)


def new_cache(in_shm: bool) -> mmap.mmap:
    if not in_shm:
        return mmap.mmap(-1, (STEPS + 1) * MIB)
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate((STEPS + 1) * MIB)
        return mmap.mmap(file.fileno(), 0)


def main() -> None:
    sys.excepthook = lambda kind, error, _: print(f"[rank{RANK}]: {kind.__name__}: {error}\n", end="")
    links = [socket.socket(fileno=int(number)) for number in os.environ["DEMO_LINKS"].split(",")]
    in_shm = sys.argv[1] == "shm"
    cache = new_cache(in_shm)
    weights = [0.0] * FEATURES
    for step in range(1, STEPS + 1):
        if RANK == 2:
            cache_batch(cache, step, in_shm)
        *gradient, loss = all_reduce(gradient_and_loss(weights), links)
        weights = [weight - 0.3 * slope for weight, slope in zip(weights, gradient, strict=True)]
        if RANK == 0:
            print(f"step {step}/{STEPS}  loss {loss:.4f}")
        time.sleep(0.12)  # slow enough to watch


if __name__ == "__main__":
    main()
