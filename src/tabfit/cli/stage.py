"""`tabfit stage`."""

from argparse import Namespace

from tabfit import stages


def stage(arguments: Namespace) -> None:
    getattr(stages, arguments.name)()
