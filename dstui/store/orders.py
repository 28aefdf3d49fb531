"""The watcher's orders, in a file of their own."""

from contextlib import suppress

from dstui.model.watch import Orders
from dstui.store import codec
from dstui.store.run_directory import Attempt, write_private


def write_orders(attempt: Attempt, orders: Orders) -> None:
    write_private(attempt.orders, codec.encode_orders(orders))


def read_orders(attempt: Attempt) -> Orders:
    with suppress(OSError):
        return codec.decode_orders(attempt.orders.read_bytes())
    return Orders()
