"""Millions of rows, kept as columns, so that work on them takes one step for each distinct value and not each row."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type Places = NDArray[np.integer]

_AT_ONCE = 4096  # rows that iterating makes


class Column(NamedTuple):
    """Row n has `values[codes[n]]`. A value may be listed twice, or be in no row."""

    values: NDArray[np.object_]
    codes: Places

    @classmethod
    def each(cls, values: Iterable[Any]) -> Column:
        """For values that seldom repeat."""
        listed = np.fromiter(values, object)
        return cls(listed, np.arange(len(listed), dtype=np.int32))

    @classmethod
    def of(cls, values: Sequence[Any]) -> Column:
        """Each distinct value is listed once."""
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        return cls(np.fromiter(codes, object), np.fromiter(map(codes.__getitem__, values), np.int32))

    @classmethod
    def repeating(cls, value: object, count: int) -> Column:
        return cls.each([value]).take(np.zeros(count, np.int32))

    def take(self, places: slice | Places | Mask) -> Column:
        return Column(self.values, self.codes[places])

    def map(self, function: Callable[[Any], object]) -> Column:
        return Column(np.fromiter(map(function, self.values), object), self.codes)

    def where(self, test: Callable[[Any], object] = bool) -> Mask:
        return np.fromiter(map(test, self.values), bool)[self.codes]

    def array(self, kind: type) -> NDArray[Any]:
        return self.values.astype(kind)[self.codes]

    def differs(self, other: Column) -> Mask:
        return np.asarray(self.values[self.codes] != other.values[other.codes])

    def compact(self) -> Column:
        """Less the values that are in no row."""
        is_used = np.zeros(len(self.values), bool)
        is_used[self.codes] = True
        return self if is_used.all() else Column(self.values[is_used], (is_used.cumsum(dtype=np.int32) - 1)[self.codes])

    def distinct(self) -> set[Any]:
        return set(self.compact().values)

    def tolist(self) -> list[Any]:
        return self.values[self.codes].tolist()  # type: ignore[no-any-return]

    def followed_by(self, other: Column) -> Column:
        if other.values is self.values:
            return Column(self.values, np.concatenate([self.codes, other.codes]))
        values = np.concatenate([self.values, other.values])
        return Column(values, np.concatenate([self.codes, other.codes + len(self.values)]))


class Rows[Row: tuple[Any, ...]](Sequence[Row]):
    """A sequence of named tuples, which never changes. A row is made only when it is asked for."""

    row: ClassVar[Any]  # the named tuple

    def __init__(self, columns: Mapping[str, Column]) -> None:
        """Fields that are left out have their defaults."""
        self._count = len(next(iter(columns.values())).codes)
        self.columns = {
            name: columns[name] if name in columns else Column.repeating(self.row._field_defaults[name], self._count)
            for name in self.row._fields
        }

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        if isinstance(rows, cls):
            return rows
        fields = list(zip(*rows, strict=True)) or [()] * len(cls.row._fields)
        return cls(dict(zip(cls.row._fields, map(Column.of, fields), strict=True)))

    @classmethod
    def joined(cls, parts: Iterable[Iterable[Row]]) -> Self:
        return functools.reduce(cls.__add__, parts, cls.of([]))

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, place: int) -> Row: ...
    @overload
    def __getitem__(self, place: slice | Places | Mask) -> Self: ...
    def __getitem__(self, place: int | slice | Places | Mask) -> Row | Self:
        if isinstance(place, slice | np.ndarray):
            return type(self)({name: column.take(place) for name, column in self.columns.items()})
        return self.row._make([values[codes[place]] for values, codes in self.columns.values()])  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), _AT_ONCE):
            fields = (column.take(slice(first, first + _AT_ONCE)).tolist() for column in self.columns.values())
            yield from map(tuple.__new__, itertools.repeat(self.row), zip(*fields, strict=True))

    def __add__(self, rows: Iterable[Row]) -> Self:
        if not (other := self.of(rows)) or not self:
            return other or self
        return type(self)({name: own.followed_by(other.columns[name]) for name, own in self.columns.items()})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(other) != len(self):
            return False
        return other is self or not self.differs(self.of(other)).any()

    def differs(self, other: Self) -> Mask:
        pairs = ((own, other.columns[name]) for name, own in self.columns.items())
        return np.any([own.differs(theirs) for own, theirs in pairs], 0)

    def replace(self, **columns: Column) -> Self:
        return type(self)(self.columns | columns)

    def kinds(self, *fields: str) -> tuple[Self, Places]:
        """One row for each combination of these fields; and each row's place among those."""
        kinds = np.zeros(len(self), np.int64)
        firsts = kinds[:1]
        for values, codes in (self.columns[name] for name in fields):
            if len(values) > 1 and codes.any():
                _, firsts, kinds = np.unique(kinds * len(values) + codes, return_index=True, return_inverse=True)
        return self[firsts], kinds

    def map(self, function: Callable[[Row], object], *fields: str) -> Column:
        """What a function gives for each row, if it reads only these fields."""
        examples, kinds = self.kinds(*fields)
        return Column.each(map(function, examples)).take(kinds)
