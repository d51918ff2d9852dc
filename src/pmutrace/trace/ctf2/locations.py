"""Find the fields that CTF 2's field locations name, and give them registers."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.trace.ctf2.schema import Object
from pmutrace.trace.fields import ABSENT, ARRAY, NO_REGISTER, STRUCT, VARIANT, Field
from pmutrace.trace.layout import MAX_REGISTERS, ROLES, MetadataError


class Locations:
    """The fields that a location can name while a layout is built: those that are decoded before it."""

    def __init__(self, count_fields: Callable[[int], None]) -> None:
        self._count_fields = count_fields
        self.registers = len(ROLES)
        self.scope = ""
        self.roots: dict[str, Field] = {}  # of the scopes before this one
        self.open: list[Field] = []  # from this scope's root down to the field that is being built
        self.members: dict[Field, dict[str, Field]] = {}  # the finished members of each structure
        self.last_with_role: dict[int, Field] = {}
        self._shared: dict[tuple[Field, ...], int] = {}

    def find(self, location: Object) -> list[Field]:
        """The field that a location names. If the path goes through a variant, one field for each option."""
        scope = location.get("origin", self.scope)
        names: list[str] = []
        if "origin" not in location:
            pairs = zip(self.open, self.open[1:], strict=False)
            names = [inner.name for outer, inner in pairs if outer.kind == STRUCT][:-1]
        self._count_fields(len(location["path"]))
        for name in location["path"]:
            if name is not None:
                names.append(name)
            elif names:
                names.pop()
            else:
                raise MetadataError("its field location leads out of its scope")
        root = self.open[0] if scope == self.scope else self.roots.get(scope)
        found = self._follow(root, names, 0) if root and location["path"][-1] is not None else None
        if not found:
            raise MetadataError(
                f"its field location, {'/'.join([scope, *names])[:200]!a}, names no field before it"
            )
        return found

    def _follow(self, field: Field, names: list[str], depth: int) -> list[Field] | None:
        self._count_fields(1)
        if field is self.open[-1]:
            return None
        inner = self.open[depth + 1] if depth < len(self.open) and field is self.open[depth] else None
        if field.kind == STRUCT and names:
            member = inner if inner and inner.name == names[0] else self.members[field].get(names[0])
            return self._follow(member, names[1:], depth + 1) if member else None
        if inner and field.kind in (ARRAY, VARIANT):
            return self._follow(inner, names, depth + 1)
        if field.kind == VARIANT:
            options = [self._follow(option, names, depth + 1) for option in field.members]
            return [one for option in options for one in option or ()] if all(options) else None
        return [field] if field.kind == ABSENT or not names else None

    def register(self, fields: list[Field]) -> int:
        """The register that holds the value of whichever of these was decoded last."""
        first = fields[0]
        if len(fields) == 1 and first.store == NO_REGISTER:
            first.store = self._new_register()
        # A role's register will not do if a later field has the same role, because that overwrites it.
        if len(fields) == 1 and self.last_with_role.get(first.store, first) is first:
            return first.store
        key = tuple(fields)
        if key not in self._shared:
            self._shared[key] = self._new_register()
            for field in fields:
                field.copies += (self._shared[key],)
        return self._shared[key]

    def _new_register(self) -> int:
        if self.registers == MAX_REGISTERS:
            raise MetadataError(f"it has more lengths and tags than the limit of {MAX_REGISTERS:,}")
        self.registers += 1
        return self.registers - 1
