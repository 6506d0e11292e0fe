"""Messages made up from their types, so that a new kind or field is fuzzed with no word from us."""

from functools import cache
from math import inf, nan

from msgspec import Raw, inspect, msgpack

from gridmill.model.text import to_bytes
from harness.fuzzing import MARKS, mutated_bytes

_INTEGERS = (0, 0, 1, 1, 2, -1, 255, 2**31, 2**53, 2**63 - 1, 2**64 - 1, -(2**63))
_REALS = (0.0, 0.001, -1.0, 1.9e9, 1e18, 1e308, -1e308, inf, -inf, nan)
_TEXTS = ("", "a", "1", "1[]", "1[2]", "9" * 30, "²", "a" * 5000, *MARKS)
_DEEP = Raw(b"\x91" * 5000 + b"\0")
_MISFITS = (None, True, -1, nan, "a", b"a", [], {}, Raw(b"\xa1\xff"), _DEEP)


class Forger:
    """`usual` has sound values by the name of a field, so that most messages get far.

    A value that is a function is called with the forger. A field with no values is left out.
    """

    def __init__(self, random, **usual):
        self._random = random
        self._usual = usual

    def encoded(self, kind):
        """Most fit the type, with extreme values. The rest are damaged as bytes as well."""
        data = msgpack.encode(self.message(kind))
        return data if self._random.randrange(8) else mutated_bytes(self._random, [data])

    def message(self, kind):
        return self._made(_described(kind))

    def _field(self, field):
        if field.name in self._usual and self._random.randrange(6):
            value = self._random.choice(self._usual[field.name])
            return value(self) if callable(value) else value
        return self._made(field.type)

    def _made(self, kind):
        choose = self._random.choice
        if not self._random.randrange(150):
            return choose(_MISFITS)
        some = range(choose((0, 1, 1, 2)))
        match kind:
            case inspect.Metadata():
                return self._made(kind.type)
            case inspect.UnionType():
                return self._made(choose(kind.types))
            case inspect.StructType() | inspect.NamedTupleType():
                return self._record(kind)
            case inspect.CollectionType():
                return [self._made(kind.item_type) for _ in some]
            case inspect.TupleType():
                return list(map(self._made, kind.item_types))
            case inspect.DictType():
                keys = _SCALARS[type(kind.key_type)]
                return {choose(keys): self._made(kind.value_type) for _ in some}
            case inspect.EnumType():
                return choose(list(kind.cls))
            case inspect.LiteralType():
                return choose(kind.values)
        return choose(_SCALARS[type(kind)])

    def _record(self, kind):
        tag = getattr(kind, "tag", None)
        surplus = [_DEEP] * (not self._random.randrange(50))
        if getattr(kind, "array_like", True):
            return [tag] * (tag is not None) + list(map(self._field, kind.fields)) + surplus
        allowed = (each for each in kind.fields if self._usual.get(each.name) != [])
        given = (each for each in allowed if each.required or self._random.randrange(2))
        fields = {each.encode_name: self._field(each) for each in given}
        return (
            fields | ({kind.tag_field: tag} if tag else {}) | dict(zip("?", surplus, strict=False))
        )


_described = cache(inspect.type_info)
_BYTES = [to_bytes(each) for each in _TEXTS]
_SCALARS = {
    inspect.NoneType: [None],
    inspect.BoolType: [False, True],
    inspect.IntType: _INTEGERS,
    inspect.FloatType: _REALS,
    inspect.StrType: [each.decode(errors="replace") for each in _BYTES],
    inspect.BytesType: _BYTES,
    inspect.RawType: _MISFITS,
}
