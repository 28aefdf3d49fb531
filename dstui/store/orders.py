"""The watcher's orders, in a file of their own that goes when it ends: a webhook's URL is a secret."""

from dstui.model.watch import Orders
from dstui.store import codec
from dstui.store.run_directory import Attempt, write_private


def write_orders(attempt: Attempt, orders: Orders) -> None:
    write_private(attempt.orders, codec.encode_record(orders))


def read_orders(attempt: Attempt) -> Orders:
    return codec.read_record(attempt.orders, Orders) or Orders()
