"""Sizes, times, signals and ranks as people read them."""

import signal
from collections.abc import Iterable, Sequence

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def unit_for(total: float) -> tuple[int, str]:
    return (GIB, "GiB") if total >= GIB else (MIB, "MiB")


def amount(value: float, scale: int) -> str:
    """A number of bytes in the given unit, without the unit's name."""
    scaled = value / scale
    return f"{scaled:.1f}" if scale == GIB and scaled < 1000 else f"{scaled:.0f}"


def size(value: float) -> str:
    scale, name = unit_for(value)
    return f"{amount(value, scale)} {name}"


def share(used: float, total: float, joint: str = " of ") -> str:
    scale, name = unit_for(total)
    return f"{amount(used, scale)}{joint}{amount(total, scale)} {name}"


def count(value: float) -> str:
    """Such as "1.3B" or "125M"."""
    scale, name = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "K")) if value >= pair[0]), (1, ""))
    return f"{value / scale:.{int(scale > 1 and value < 100 * scale)}f}{name}"


def duration(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}d " if days else "") + f"{hour}:{minute:02d}:{second:02d}"


def roughly(seconds: float) -> str:
    """Such as "45 s", "12 min" or "3.5 h"."""
    for limit, scale, unit in ((150, 1, "s"), (150 * 60, 60, "min"), (72 * 3600, 3600, "h")):
        if seconds < limit:
            return f"{seconds / scale:.{int(unit == 'h' or 0 < seconds < 1)}f} {unit}"
    return f"{seconds / 86400:.0f} days"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def ending(status: int | None) -> str:
    """How a process ended, from a status in which signals are negative."""
    if status is None:
        return "ended with a status that could not be read"
    return f"died of {signal_name(-status)}" if status < 0 else f"exited with status {status}"


def listing(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def ranks(numbers: Iterable[int]) -> str:
    """Such as "rank 2" or "ranks 0-6 and 9"."""
    ordered = sorted(set(numbers))
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [part for run in runs for part in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listing(parts)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."
