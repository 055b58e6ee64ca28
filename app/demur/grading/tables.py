"""Reads a file of JSON lines, JSON, CSV or TSV as records."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from demur.core.errors import DataError
from demur.core.json import JsonObject

MAX_BYTES = 200 * 2**20
_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 20
_SPACE = re.compile(r"\s*")


class Record(NamedTuple):
    place: str  # such as "line 3"
    fields: JsonObject  # by `column_name`


def column_name(text: str) -> str:
    return "_".join(text.casefold().split())


def read_records(path: Path, key_columns: Collection[str]) -> list[Record]:
    """A table's header is its first line with one of `key_columns`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"It is over {MAX_BYTES // 2**20} MiB. A few thousand rows are enough.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DataError("It is not text in UTF-8. Save it as CSV UTF-8, or as JSON lines.") from None
    if "\0" in text:
        raise DataError("It is not text in UTF-8. Save it as CSV UTF-8, or as JSON lines.")
    is_table = path.suffix.lower() in (".csv", ".tsv") or not text.lstrip().startswith(("{", "["))
    if is_table and path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        hint = "and one for references. Name your own with --column question=NAME"
        return list(_table_records(text, key_columns, hint))
    return list(_json_records(text, key_columns))


def read_sheet(path: Path, key_column: str) -> list[Record]:
    """A table or a workbook. The cells that count are ASCII, so the others' encoding is no matter."""
    hint = "and the others that it was drawn with. Save it as CSV UTF-8, or as .xlsx"
    try:
        text = _as_csv(path) if path.suffix.lower() == ".xlsx" else path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise DataError(f"It cannot be read: {error.strerror}.") from None
    except (BadZipFile, KeyError):
        raise DataError("It is not an Excel workbook. Save it as CSV UTF-8, or as .xlsx.") from None
    if "\0" in text:
        raise DataError("It is not text in UTF-8. Save it as CSV UTF-8, or as .xlsx.")
    return list(_table_records(text, [key_column], hint, is_from_spreadsheet=True))


def _as_csv(workbook: Path) -> str:
    """Of its first sheet."""
    from openpyxl import load_workbook

    text = io.StringIO()
    for sheet in load_workbook(workbook, data_only=True).worksheets[:1]:
        csv.writer(text, lineterminator="\n").writerows(sheet.values)
    return text.getvalue()


def _json_records(text: str, key_columns: Collection[str]) -> Iterator[Record]:
    values = list(_json_values(text))
    if len(values) == 1 and isinstance(rows := _unwrapped(values[0][1], key_columns), list):
        values = [(f"item {number}", row) for number, row in enumerate(rows, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise DataError(f"{place}: a row must be a JSON object.")
        _refuse_repeats(list(map(column_name, value)), place)
        yield Record(place, {column_name(name): cell for name, cell in value.items()})


def _json_values(text: str) -> Iterator[tuple[str, object]]:
    decoder, at, line = json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where, why = getattr(error, "lineno", line), getattr(error, "msg", "a value is too large")
            raise DataError(f"line {where}: it is not JSON ({why}).") from None
        yield f"line {line}", value
        line += text.count("\n", start, at)


def _unwrapped(value: object, key_columns: Collection[str]) -> object:
    """The rows of `{"data": [...]}`, or of an object keyed by id."""
    if not isinstance(value, dict) or any(column_name(name) in key_columns for name in value):
        return value
    lists = [rows for rows in value.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    if len(lists) == 1:
        return lists[0]
    return list(value.values()) if all(isinstance(row, dict) for row in value.values()) else value


def _table_records(
    text: str, key_columns: Collection[str], hint: str, *, is_from_spreadsheet: bool = False
) -> Iterator[Record]:
    """A place is a line of the file, or a row as a spreadsheet numbers them."""
    lines = list(io.StringIO(text))
    first, delimiter = _find_header(lines, key_columns, hint)
    try:
        rows = list(_cells(lines, first, delimiter, has_quotes=True))
    except DataError:
        if delimiter != "\t":
            raise
        rows = list(_cells(lines, first, delimiter, has_quotes=False))  # many TSV files quote nothing
    if is_from_spreadsheet:
        rows = [(f"row {number}", cells) for number, (_, cells) in enumerate(rows, first + 1)]
    (header_place, header), *body = rows
    names = list(map(column_name, header))
    _refuse_repeats([name for name in names if name], header_place)
    # A spreadsheet pads the header to the width of any notes beside the table.
    width = len(names) if is_from_spreadsheet else max(at for at, name in enumerate(names, 1) if name)
    for place, cells in body:
        if any(cell.strip() for cell in cells[width:]):
            raise DataError(
                f"{place}: it has more cells than the header. Quote a text that holds {delimiter!r}."
            )
        if any(map(str.strip, cells)) and list(map(column_name, cells)) != names:
            padded = zip(names, chain(cells, repeat("")), strict=False)
            yield Record(place, {name: cell for name, cell in padded if name})


def _find_header(lines: list[str], key_columns: Collection[str], hint: str) -> tuple[int, str]:
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        splits = {
            mark: [column_name(cell.strip(' \n"')) for cell in line.split(mark)] for mark in _DELIMITERS
        }
        for mark, names in splits.items():
            if sum(map(bool, names)) > 1 and set(names) & set(key_columns):
                return number, mark
    first = next((line.strip()[:200] for line in lines if line.strip()), None)
    if first is None:
        raise DataError("It has no rows.")
    raise DataError(
        f"It needs a header with a column `{'` or `'.join(key_columns)}`, {hint}. Its first line is "
        f"{first!r}."
    )


def _cells(
    lines: list[str], first: int, delimiter: str, *, has_quotes: bool
) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(
        lines[first:],
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = first + 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f'line {line}: its quotes do not pair up ({error}). Within quotes, write " as "".'
        ) from None


def _refuse_repeats(names: list[str], place: str) -> None:
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise DataError(f"{place}: two columns are called `{repeated}`.")
