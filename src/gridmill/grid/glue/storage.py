"""The storage elements that are close to a CE, for gang matching."""

from collections.abc import Iterator, Sequence

from gridmill.grid.classad.operators import select
from gridmill.grid.classad.values import Record, Value, fold
from gridmill.grid.glue.ads import by_path
from gridmill.grid.glue.directory import Directory
from gridmill.grid.glue.schema import STORAGE

SE_ID = "glueseuniqueid"
_AREA_ID = "gluesalocalid"
_CLOSE_SES = "closeses"
_NESTED = {
    "gluesa": _AREA_ID,
    "glueseaccessprotocol": "glueseaccessprotocollocalid",
    "gluesecontrolprotocol": "gluesecontrolprotocollocalid",
}
NAMING_KEYS = (SE_ID, *_NESTED.values())


class Storage:
    def __init__(self, directory: Directory) -> None:
        nested = {key: by_path(directory.items[naming]) for key, naming in _NESTED.items()}
        self._elements: dict[str, Record] = {}
        for item in directory.items[SE_ID]:
            for key, by_element in nested.items():
                found = by_element.get(item.own_path, [])
                item.values[key] = tuple(Record(each.values) for each in found)
            self._elements.setdefault(item.id.lower(), Record(item.values))
        self._by_names: dict[tuple[str, ...], dict[str, Value]] = {}

    def close_to(self, names: Sequence[str]) -> dict[str, Value]:
        """Return the attributes of a CE that is bound to these SEs."""
        key = tuple(names)
        if key not in self._by_names:
            # An SE that is bound but not published can still be asked for by its id.
            found = (self._elements.get(name.lower(), Record({SE_ID: name})) for name in names)
            self._by_names[key] = {
                STORAGE: Record({_CLOSE_SES: tuple(found)}),
                "gluecesebindgroupseuniqueid": key,
                "closestorageelements": (),
            }
        return self._by_names[key]


def seen_by(storage: Value, vo: Value) -> Value:
    """Return a CE's `storage` with each SE combined with the VO's storage areas on it."""
    elements = select(storage, _CLOSE_SES)
    if not isinstance(elements, tuple):
        return storage
    records = (each for each in elements if isinstance(each, Record))
    return Record({_CLOSE_SES: tuple(ad for each in records for ad in _with_areas(each, vo))})


def _with_areas(element: Record, vo: Value) -> Iterator[Record]:
    nested = element.values.get("gluesa")
    areas = [each for each in nested if isinstance(each, Record)] if type(nested) is tuple else []
    if isinstance(vo, str):
        # Later sites named their areas for the kind of storage, and the VOs only in its rules.
        named = [area for area in areas if _names(area.values[_AREA_ID], vo)]
        areas = named or [a for a in areas if _names(select(a, "gluesaaccesscontrolbaserule"), vo)]
    for area in areas:
        yield Record({**element.values, **area.values})
    if not areas:
        yield element


def _names(value: Value, vo: str) -> bool:
    if isinstance(value, tuple):
        return any(_names(item, vo) for item in value)
    return isinstance(value, str) and fold(value).removeprefix("vo:") == fold(vo)
