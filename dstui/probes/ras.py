"""This module asks NCCL's RAS port for the state of the communicators: on loopback, if a rank holds the port."""

import ipaddress
import socket
import struct
import time
from collections.abc import Sequence

from dstui.common import words
from dstui.common.errors import reason
from dstui.common.frozen import frozen
from dstui.probes import procfs
from dstui.probes.ras_answers import communicators_in
from dstui.records.collectives import Communicator

LARGEST_ANSWER = 16 << 20
_DEFAULT_ADDRESS = "localhost:28028"
_LISTEN = "0A"
_GREETING = 1.5  # seconds: a stopped rank's socket accepts and says nothing, and another try may reach another rank
_GATHERING = 3  # seconds that NCCL may wait for a rank


class RasError(Exception):
    """Its message is a clause about the port."""


@frozen
class Port:
    address: str
    number: int
    is_shared: bool  # a process outside the job listens there too, and may be the one that answers


def port_of(pids: Sequence[int]) -> Port | None:
    """It returns None if no rank holds one, and raises RasError for one that is out of reach."""
    held = {path for pid in pids for path in procfs.open_files(pid)}
    asked = set()
    for pid in pids:
        number = procfs.environment(pid).get("NCCL_RAS_ADDR", _DEFAULT_ADDRESS).rpartition(":")[2]
        network = procfs.link(f"/proc/{pid}/ns/net")
        if not number.isdecimal() or len(number) > 5 or (network, number) in asked:
            continue
        asked.add((network, number))
        listeners = _listeners(pid, int(number))
        if own := [address for name, address in listeners.items() if name in held]:
            if network != procfs.link("/proc/self/ns/net"):
                raise RasError("is in another network namespace, so it was not asked")
            return Port(_on_loopback(own[0]), int(number), is_shared=len(own) < len(listeners))
    return None


def _listeners(pid: int, port: int) -> dict[str, str]:
    """It returns each socket's address by the name that a descriptor of it links to."""
    found = {}
    for table in ("tcp", "tcp6"):
        for line in (procfs.read(f"/proc/{pid}/net/{table}") or "").splitlines():
            row = line.split()
            if len(row) > 9 and row[3] == _LISTEN and row[1].endswith(f":{port:04X}"):
                digits = row[1].partition(":")[0]
                packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
                found[f"socket:[{row[9]}]"] = str(ipaddress.ip_address(packed))
    return found


def _on_loopback(text: str) -> str:
    address = ipaddress.ip_address(text)
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    if not address.is_loopback:
        raise RasError(f"is on {address} and not on loopback, so it was not asked")
    return text


def own_addresses() -> set[str]:
    """NCCL names a host by the address of one of its interfaces."""
    import psutil

    return {one.address.partition("%")[0] for interface in psutil.net_if_addrs().values() for one in interface}


def ask(port: Port, deadline: float) -> list[Communicator]:
    """It returns by the deadline, on the monotonic clock, or raises RasError."""
    greeted_by = min(deadline, time.monotonic() + _GREETING)
    try:
        with socket.create_connection((port.address, port.number), _left(greeted_by)) as connection:
            if not _command(connection, "CLIENT PROTOCOL 2", greeted_by).startswith("SERVER PROTOCOL"):
                raise ValueError("not NCCL's greeting")
            _command(connection, f"TIMEOUT {_GATHERING}", deadline)
            _command(connection, "SET FORMAT json", deadline)  # before 2.28.7 it is refused, and the answer is text
            connection.sendall(b"VERBOSE STATUS\n")
            return communicators_in(_receive(connection, deadline, is_one_line=False))
    except TimeoutError as error:
        raise RasError("gave no answer in time") from error
    except OSError as error:
        raise RasError(f"could not be asked: {reason(error)}") from error
    except ValueError as error:
        raise RasError("gave an answer that is not NCCL's") from error


def _command(connection: socket.socket, line: str, deadline: float) -> str:
    connection.sendall(f"{line}\n".encode())
    return _receive(connection, deadline, is_one_line=True)


def _receive(connection: socket.socket, deadline: float, is_one_line: bool) -> str:
    data = bytearray()
    while len(data) <= LARGEST_ANSWER:
        connection.settimeout(_left(deadline))
        block = connection.recv(1 << 16)
        data += block
        if not block or (is_one_line and b"\n" in block):
            return data.decode(errors="replace")
    raise RasError(f"gave an answer of over {words.size(LARGEST_ANSWER)}")


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
