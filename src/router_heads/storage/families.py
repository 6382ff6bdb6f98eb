"""Families of stored classes, to which a new member is added by adding one file to a package."""

import inspect
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import ClassVar, Self


class Family:
    """The base of dataclasses that are stored with their `kind`, so that each is loaded as its own class.

    A direct subclass names the `package` that holds the members. A stored document can only pick among those, and
    never causes any other import.
    """

    package: ClassVar[str]
    kind: ClassVar[str]

    @classmethod
    def members(cls) -> dict[str, type[Self]]:
        """Return each class of this family by its kind."""
        _import_modules(cls.package)
        members: dict[str, type[Self]] = {}
        unvisited = cls.__subclasses__()
        while unvisited:
            member = unvisited.pop()
            unvisited += member.__subclasses__()
            if inspect.isabstract(member):
                continue
            if "kind" not in vars(member) or member.kind in members:
                raise TypeError(f"{member.__module__}.{member.__name__} must set a `kind` that no other class has.")
            members[member.kind] = member
        return dict(sorted(members.items()))


@cache
def _import_modules(package: str) -> None:
    """Import every module of a package, so that the classes in them are defined."""
    for module in iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
