"""This module finds the hosts that are not heard from, and the links that were down."""

from dstui.diagnose import thresholds
from dstui.diagnose.evidence import Contact
from dstui.diagnose.incidents.incident import LinkDown
from dstui.records.recording import Recording
from dstui.records.watch import CONNECTED, LOST


def is_cut(contact: Contact) -> bool:
    return bool(contact.links) and contact.links[-1].state == LOST


def is_silent(recording: Recording, contact: Contact, seconds: float = thresholds.SILENT_WHILE_RUNNING) -> bool:
    if recording.ended:
        return False
    return is_cut(contact) if contact.links else contact.quiet > seconds


def is_unheard(recording: Recording, contact: Contact) -> bool:
    """Nothing arrives, and nobody has found the link broken. So dstui's own end of it is gone, and not the host."""
    if not contact.links or recording.ended or is_cut(contact):
        return False
    return contact.quiet > thresholds.SILENT_WHILE_RUNNING


def last_outage(recording: Recording, contact: Contact) -> LinkDown | None:
    """It must be over. A connection that was closed, and could be made again at once, is none."""
    lost = next((link for link in reversed(contact.links) if link.state == LOST), None)
    if not lost:
        return None
    back = contact.links[-1]
    if back.state != CONNECTED or back.time - lost.time < thresholds.SILENT_AFTER_A_FAILURE:
        return None
    return LinkDown(recording, contact, lost.time, back.time)
