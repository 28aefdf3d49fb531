"""This module asks nvidia-smi for the GPUs that the tests may use. As a script it runs before anything is installed."""

import csv
import os
import subprocess
import sys

FIELDS = (
    "index,uuid,name,driver_version,compute_mode,mig.mode.current,memory.total,memory.used,memory.free,"
    "utilization.gpu,temperature.gpu,power.draw,enforced.power.limit"
)
NEEDED_MIB = 6 * 1024
IDLE_MIB = 1024  # a desktop takes less; in a container, memory is the only sign of another's job


class Refusal(Exception):
    pass


def nvidia_smi(environment, *arguments):
    try:
        done = subprocess.run(["nvidia-smi", *arguments], env=environment, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        raise Refusal("there is no NVIDIA GPU here: nvidia-smi is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise Refusal("nvidia-smi has not answered in 60 s") from None
    if done.returncode:
        raise Refusal(f"nvidia-smi failed: {(done.stdout + done.stderr).strip()}")
    return done.stdout


def query(environment, kind, fields):
    text = nvidia_smi(environment, f"--query-{kind}={fields}", "--format=csv,noheader,nounits")
    names = fields.split(",")
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [dict(zip(names, map(value_of, row), strict=True)) for row in rows if len(row) == len(names)]


def value_of(text):
    """nvidia-smi puts what it does not know in brackets, as in [N/A]."""
    if text.startswith("[") or text == "N/A":
        return None
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def read_cards(environment):
    users = query(environment, "compute-apps", "gpu_uuid,pid,used_memory")
    cards = query(environment, "gpu", FIELDS)
    return [card | {"processes": [user for user in users if user["gpu_uuid"] == card["uuid"]]} for card in cards]


def visible(cards, environment):
    devices = environment.get("CUDA_VISIBLE_DEVICES")
    if devices is None:
        return cards
    is_order_known = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({card["name"] for card in cards}) < 2
    found = []
    for device in map(str.strip, devices.split(",")):
        if device.isdigit() and not is_order_known:
            raise Refusal(
                "the GPUs differ, so CUDA and nvidia-smi may number them differently. Put UUIDs from "
                "`nvidia-smi -L` into CUDA_VISIBLE_DEVICES"
            )
        named = [card for card in cards if is_named(card, device)]
        if len(named) != 1 or named[0] in found:
            break  # CUDA too ignores the rest
        found += named
    if not found:
        raise Refusal(f"CUDA_VISIBLE_DEVICES={devices} names no whole GPU")
    return found


def is_named(card, device):
    return card["uuid"].startswith(device) if device.startswith("GPU-") else device == str(card["index"])


def objection(card):
    if card["mig.mode.current"] == "Enabled":
        return "is split by MIG"
    if card["memory.total"] is None:
        return "has no memory of its own"
    if card["compute_mode"] == "Prohibited":
        return "allows no computing"
    if card["processes"]:
        return f"is busy with pid {card['processes'][0]['pid']}"
    if card["memory.used"] > IDLE_MIB:
        return f"is busy: {card['memory.used']} MiB are in use"
    if card["memory.free"] < NEEDED_MIB:
        return f"has {card['memory.free']} MiB free, and {NEEDED_MIB} are needed"
    return None


def choose(cards, environment):
    """It returns one or two free GPUs."""
    if not cards:
        raise Refusal("nvidia-smi lists no GPU")
    cards = visible(cards, environment)
    free = [card for card in cards if not objection(card)]
    if not free:
        raise Refusal("; ".join(f"GPU {card['index']} {objection(card)}" for card in cards))
    return free[:2]


if __name__ == "__main__":
    try:
        for chosen in choose(read_cards(os.environ), os.environ):
            print(f"Testing on GPU {chosen['index']}, {chosen['name']}.")
    except Refusal as refusal:
        sys.exit(f"The GPU tests need a free GPU, and {refusal}.\n`make test-gpu-rehearsal` runs without one.")
