"""Write long metric files in the forms that the real writers use."""

import json
import struct
from functools import cache

from dstui.logs.metrics.event_series import _crc_table, checksum

NAMES = ["loss", "grad_norm", "learning_rate", *(f"rewards/part_{number}" for number in range(17))]


def value_at(step):
    return 1 + step % 1000 / 8


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(key, content):
    return bytes([key]) + _varint(len(content)) + content


def _message(step, tag, value, as_tensor):
    number = struct.pack("<f", value)
    content = _field(0x42, b"\x08\x01\x12\x00" + _field(0x22, number)) if as_tensor else b"\x15" + number
    summary = _field(0x2A, _field(0x0A, _field(0x0A, tag.encode()) + content))
    return b"\x09" + struct.pack("<d", 1.7e9) + b"\x10" + _varint(step) + summary


@cache
def _header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def event(step, tag, value, as_tensor=False):
    message = _message(step, tag, value, as_tensor)
    return _header(len(message)) + message + checksum(message)


def _raw_crc(data):
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@cache
def _fixed_part(tag, step_size):
    """The tag's bytes, the record's header, and what the tag adds to the sum, which is linear."""
    message = _message(1 << 7 * (step_size - 1), tag, 0, False)
    middle = message[10 + step_size : -4]
    zeros = bytes(len(message))
    return middle, _header(len(message)), _raw_crc(zeros[: 10 + step_size] + middle + bytes(4)) ^ _raw_crc(zeros)


def events_at(step):
    start, number = b"\x09" + struct.pack("<d", 1.7e9) + b"\x10" + _varint(step), struct.pack("<f", value_at(step))
    sums, parts = {}, []
    for name in NAMES:
        middle, header, share = _fixed_part(f"train/{name}", len(start) - 10)
        if len(middle) not in sums:
            sums[len(middle)] = _raw_crc(start + bytes(len(middle)) + number)
        crc = sums[len(middle)] ^ share
        parts += [header, start, middle, number, struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)]
    return b"".join(parts)


def bar(step, total):
    return f"\r{100 * step // total:3d}%|█▌        | {step}/{total} [01:10<12:00,  4.20it/s]"


def logged(step, total, values):
    """The bar is wiped for the dictionary, and drawn again."""
    return f"{bar(step, total)}\r{' ' * 50}\r{values}\n{bar(step, total)}"


def log_at(step, total):
    return (bar(0, total) * (step == 1) + logged(step, total, dict.fromkeys(NAMES, str(value_at(step))))).encode()


def line_at(step, total):
    entry = {"current_steps": step, "total_steps": total, **dict.fromkeys(NAMES, value_at(step))}
    return json.dumps(entry | {"elapsed_time": "0:01:10"}).encode() + b"\n"


WRITERS = {
    "events.out.tfevents.1700000000.host.1.0": lambda step, _: events_at(step),
    "train.log": log_at,
    "trainer_log.jsonl": line_at,
}


def write(path, steps):
    with path.open("wb") as file:
        file.writelines(WRITERS[path.name](step, steps) for step in range(1, steps + 1))
    return path
