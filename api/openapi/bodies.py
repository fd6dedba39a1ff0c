"""Lets a handler say what its request's body is."""

from collections.abc import Callable
from typing import TypeVar

from corral.fsm.records.base import Record

H = TypeVar("H", bound=Callable[..., object])

BODIES: dict[object, type[Record]] = {}  # by handler


def takes(record: type[Record]) -> Callable[[H], H]:
    def mark(handler: H) -> H:
        BODIES[handler] = record
        return handler

    return mark
