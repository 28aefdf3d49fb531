"""This module writes sizes, times, signals and ranks as people read them."""

import signal
from collections.abc import Iterable, Sequence

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def unit_for(total: float) -> tuple[int, str]:
    return (GIB, "GiB") if total >= GIB else (MIB, "MiB")


def amount(value: float, scale: int) -> str:
    """It writes a number of bytes in the given unit, without the unit's name."""
    scaled = value / scale
    return f"{scaled:.1f}" if scale == GIB and scaled < 1000 else f"{scaled:.0f}"


def size(value: float) -> str:
    scale, name = unit_for(value)
    return f"{amount(value, scale)} {name}"


def share(used: float, total: float, joint: str = " of ") -> str:
    scale, name = unit_for(total)
    return f"{amount(used, scale)}{joint}{amount(total, scale)} {name}"


def count(value: float) -> str:
    """It writes a number as in "1.3B" or "125M"."""
    for scale, name in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if value >= 100 * scale:
            return f"{value / scale:.0f}{name}"
        if value >= scale:
            return f"{value / scale:.1f}{name}"
    return f"{value:.0f}"


def duration(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    clock = f"{hour}:{minute:02d}:{second:02d}"
    return f"{days}d {clock}" if days else clock


def roughly(seconds: float) -> str:
    """It writes a time as in "45 s", "12 min" or "3.5 h"."""
    if 0 < seconds < 1:
        return f"{seconds:.1f} s"
    if seconds < 150:
        return f"{seconds:.0f} s"
    if seconds < 150 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 72 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.0f} days"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def ending(status: int | None) -> str:
    """It says how a process ended, from a status in which signals are negative."""
    if status is None:
        return "ended with a status that could not be read"
    if status < 0:
        return f"died of {signal_name(-status)}"
    return f"exited with status {status}"


def listing(items: Sequence[str]) -> str:
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def plural(count: int, noun: str, nouns: str = "") -> str:
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {nouns or noun + 's'}"


def ranks(numbers: Iterable[int]) -> str:
    """It writes ranks as in "rank 2" or "ranks 0-6 and 9"."""
    ordered = sorted(set(numbers))
    parts = []
    for stretch in _consecutive(ordered):
        if len(stretch) > 2:
            parts.append(f"{stretch[0]}-{stretch[-1]}")
        else:
            parts += map(str, stretch)
    noun = "rank" if len(ordered) == 1 else "ranks"
    return f"{noun} {listing(parts)}"


def _consecutive(ordered: list[int]) -> list[list[int]]:
    stretches: list[list[int]] = []
    for number in ordered:
        if stretches and stretches[-1][-1] == number - 1:
            stretches[-1].append(number)
        else:
            stretches.append([number])
    return stretches


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."
