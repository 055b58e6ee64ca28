"""Reads a file of JSON lines, JSON, CSV or TSV, or a workbook, as rows of named cells."""

import csv
import io
import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from xlfmt import format_value

from demur.core.errors import DataError
from demur.core.messages import JsonObject

MAX_BYTES = 200 * 2**20
_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 20
_SPACE = re.compile(r"\s*")
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\n])', re.IGNORECASE)
_NON_ASCII_WORD = re.compile(r"\w{0,20}[^\x00-\x7f]\w{0,20}")
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# What Windows saves. With DOS's, the Mac's and ISO's to choose from too, short files are misread more often.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp874", "cp932", "gb18030", "cp949", "cp950"),
    *(f"cp{number}" for number in range(1250, 1259)),
]

# Excel shows these two in each reader's own order of day and month, which the file does not record.
_REGIONAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
_TIME_AFTER_DATE = re.compile(r"(?<=[dy])[\\ ]+hh?:mm(:ss)?$", re.IGNORECASE)


class TableRow(NamedTuple):
    place: str  # such as "line 3"
    fields: JsonObject  # by `column_name`


class Table(NamedTuple):
    records: list[TableRow]
    note: str  # the sheet or the encoding, where one had to be chosen


def column_name(text: str) -> str:
    return "_".join(text.casefold().split())


def read_table(path: Path, key_columns: Collection[str], hint: str, *, is_sheet: bool = False) -> Table:
    """Reads a table. Its header is the first line with one of `key_columns`; `hint` says what it lacks.

    Text that `is_sheet` has its rows numbered as in a spreadsheet, and may have notes beside it.
    """
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"It is over {MAX_BYTES // 2**20} MiB. A few thousand rows are enough.")
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"It cannot be read: {error.strerror}.") from None
    if content.startswith(_OLD_OFFICE):
        raise DataError("It is an old .xls workbook, or has a password. Save it as .xlsx, with no password.")
    if content.startswith(_ZIP) or suffix == ".xlsx":
        return _workbook_table(content, key_columns, hint)
    text, note = _decoded(content)
    is_table = suffix in (".csv", ".tsv") or not text.lstrip().startswith(("{", "["))
    if is_sheet or (is_table and suffix not in (".json", ".jsonl", ".ndjson")):
        return Table(list(_text_records(text, key_columns, hint, is_sheet=is_sheet)), note)
    return Table(list(_json_records(text, key_columns)), note)


def _decoded(content: bytes) -> tuple[str, str]:
    """The text, and a note that lets the user check a guessed encoding."""
    import chardet

    guess = chardet.detect(
        content,
        max_bytes=MAX_BYTES,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    encoding = guess["encoding"] or "utf-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise DataError("It is not text in a known encoding. Save it as CSV UTF-8, or as .xlsx.")
    if encoding.startswith(("utf-16", "utf-32")):
        return text, f"Encoding: {encoding}."
    if encoding.startswith("utf-8") or text.isascii():
        return text, ""
    words = ", ".join(dict.fromkeys(word[0] for word in islice(_NON_ASCII_WORD.finditer(text), 3)))
    return text, f"Encoding: {encoding}, a guess. If this looks wrong, save it as CSV UTF-8: {words}"


def _workbook_table(content: bytes, key_columns: Collection[str], hint: str) -> Table:
    """The rows of the first sheet that has a header."""

    sheets = _sheets(content)
    for name, rows in sheets.items():
        for first, header in enumerate(rows[:_MAX_TITLE_LINES]):
            if _is_header(header, key_columns):
                placed = [(f"row {number}", cells) for number, cells in enumerate(rows[first:], first + 1)]
                return Table(list(_records(placed)), f"Sheet: {name}." if len(sheets) > 1 else "")
    raise _no_header(
        (",".join(row) for rows in sheets.values() for row in rows if any(row)), key_columns, hint
    )


def _sheets(content: bytes) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its name."""
    too_large = DataError(f"It unpacks to over {MAX_BYTES // 2**20} MiB. A few thousand rows are enough.")
    sheets: dict[str, list[list[str]]] = {}
    size = 0
    from openpyxl import load_workbook  # here, since it loads NumPy, which the gateway has no use for

    try:
        if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
            raise too_large
        with warnings.catch_warnings(action="ignore"):  # about features that would be lost on saving
            book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                for cells in sheet.iter_rows() if sheet.sheet_state == "visible" else ():
                    row = list(map(_shown, cells))
                    # Repeated texts are stored once, and empty cells not at all.
                    if (size := size + 1 + len(row) + sum(map(len, row))) > MAX_BYTES:
                        raise too_large
                    sheets.setdefault(sheet.title, []).append(row)
    except DataError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise
        raise DataError("It is damaged, or no Excel workbook. Save it as .xlsx, or as CSV UTF-8.") from None
    return sheets


def _shown(cell: Any) -> str:
    value, pattern = cell.value, _REGIONAL_DATES.get(cell.number_format, cell.number_format)
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "")  # a carriage return
    if pattern == "General" and type(value) in (int, float) and 1e11 <= abs(value) < 1e15:
        pattern = "0"  # Excel would round an ISBN to 9.78014E+12
    if isinstance(value, timedelta):
        value /= timedelta(days=1)
    if isinstance(value, datetime) and value.year < 1900:  # Excel has no such dates, and shows ####
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime) and value.time() == time():
        pattern = _TIME_AFTER_DATE.sub("", pattern)  # pandas and openpyxl give every date a time
    return str(format_value(value, pattern)).strip()


def _json_records(text: str, key_columns: Collection[str]) -> Iterator[TableRow]:
    values = list(_json_values(text))
    if len(values) == 1 and isinstance(rows := _unwrapped(values[0][1], key_columns), list):
        values = [(f"item {number}", row) for number, row in enumerate(rows, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise DataError(f"{place}: a row must be a JSON object.")
        _refuse_repeats(list(map(column_name, value)), place)
        yield TableRow(place, {column_name(name): cell for name, cell in value.items()})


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
    """The rows of `{"data": [...]}`, of an object keyed by id, or of an object of columns."""
    if not isinstance(value, dict):
        return value
    if keys := [cell for name, cell in value.items() if column_name(name) in key_columns]:
        return _transposed(value) if all(map(_is_column, keys)) else value
    lists = [rows for rows in value.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    if len(lists) == 1:
        return lists[0]
    return list(value.values()) if all(isinstance(row, dict) for row in value.values()) else value


def _is_column(cell: object) -> bool:
    """Whether a value is a column of cells. One row's `messages` is a list too, but of objects."""
    if isinstance(cell, dict):  # pandas numbers the cells
        return all(map(str.isdigit, cell))
    return isinstance(cell, list) and not any(isinstance(item, dict) for item in cell)


def _transposed(columns: JsonObject) -> list[JsonObject]:
    cells = {
        name: dict(enumerate(each)) if isinstance(each, list) else each for name, each in columns.items()
    }
    first = next(name for name in cells if isinstance(cells[name], dict))
    for name, column in cells.items():
        if not isinstance(column, dict) or column.keys() != cells[first].keys():
            raise DataError(f"`{name}` must have one value for each of `{first}`.")
    return [{name: column[at] for name, column in cells.items()} for at in cells[first]]


def _text_records(
    text: str, key_columns: Collection[str], hint: str, *, is_sheet: bool
) -> Iterator[TableRow]:
    lines = list(io.StringIO(text))
    first, delimiter = _find_header(lines, key_columns, hint)
    try:
        rows = list(_cells(lines, first, delimiter, has_quotes=True))
    except DataError:
        if delimiter != "\t":
            raise
        rows = list(_cells(lines, first, delimiter, has_quotes=False))  # many TSV files quote nothing
    # A spreadsheet pads the header to the width of any notes beside the table.
    header = rows[0][1]
    width = len(header) if is_sheet else max(at for at, name in enumerate(header, 1) if name.strip())
    if is_sheet:
        rows = [(f"row {number}", cells) for number, (_, cells) in enumerate(rows, first + 1)]
    for place, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise DataError(
                f"{place}: it has more cells than the header. Quote a text that holds {delimiter!r}."
            )
    return _records(rows)


def _records(rows: Sequence[tuple[str, list[str]]]) -> Iterator[TableRow]:
    """Names each row's cells by the first row, which is the header."""
    (header_place, header), *body = rows
    names = list(map(column_name, header))
    _refuse_repeats([name for name in names if name], header_place)
    for place, cells in body:
        fields = {name: cell for name, cell in zip(names, chain(cells, repeat("")), strict=False) if name}
        is_header = all(column_name(cell) == name for name, cell in fields.items())
        if any(map(str.strip, fields.values())) and not is_header:
            yield TableRow(place, fields)


def _find_header(lines: list[str], key_columns: Collection[str], hint: str) -> tuple[int, str]:
    declared = _DECLARED_DELIMITER.match(lines[0]) if lines else None
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for mark in (declared[1] if declared else "") + _DELIMITERS:
            if _is_header([cell.strip(' \n"') for cell in line.split(mark)], key_columns):
                return number, mark
    raise _no_header(lines, key_columns, hint)


def _is_header(cells: list[str], key_columns: Collection[str]) -> bool:
    names = [name for name in map(column_name, cells) if name]
    return len(names) > 1 and any(name in key_columns for name in names)


def _no_header(lines: Iterable[str], key_columns: Collection[str], hint: str) -> DataError:
    first = next((line.strip()[:200] for line in lines if line.strip()), None)
    if first is None:
        return DataError("It has no rows.")
    return DataError(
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
