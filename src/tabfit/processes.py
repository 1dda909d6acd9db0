"""Telling what a killed process left behind from what a running one still needs."""

import os
import socket


def own_identity() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


def has_ended(identity: str) -> bool:
    """False for a process on another machine, as a shared disk or store may show."""
    import psutil

    host, _, pid = identity.rpartition("-")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
