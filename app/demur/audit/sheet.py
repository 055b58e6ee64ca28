"""The sheet that people label. Nothing in it tells a score, or what was withheld."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from demur.audit.capture import question_in
from demur.audit.draws import DrawnClaim
from demur.audit.folder import RecordFolder
from demur.audit.query import with_ids
from demur.audit.record import Record
from demur.audit.segments import replacing_privately
from demur.core.messages import is_system, shortened, text_of
from demur.guard.history import without_markers
from demur.text.index import excerpt

_WIDTHS = {"id": 15, "question": 50, "context": 60, "claim": 45, "passage": 50, "label": 14}
_LABELS = "right,wrong,no claim,can't tell"
_CONTEXT = 500  # characters on each side
_EARLIER_TURNS = 4
_MAX_EARLIER_TURN = 300
_MAX_QUESTION = 2_000
_MAX_PASSAGE = 6_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufffe\uffff]")
# Where a spreadsheet that splits at semicolons would start a cell.
_INNER_FORMULA = re.compile(r"""([;\t\n][ "]*+)(?=[=@]|[+-](?! ))""")


def write_sheet(folder: RecordFolder, claims: Sequence[DrawnClaim], path: Path) -> None:
    wanted: dict[tuple[str, int], list[DrawnClaim]] = {}
    for claim in claims:
        wanted.setdefault((claim.reply, claim.choice), []).append(claim)
    cells = {
        claim.id: _cells(record, claim.fragment)
        for record in with_ids(folder, {claim.reply for claim in claims})
        for claim in wanted.get(record.key, ())
    }
    write_rows(path, [[claim.id, *cells[claim.id]] for claim in claims if claim.id in cells])


def write_rows(path: Path, unlabelled: Iterable[Sequence[str]]) -> None:
    """Each row has an id, a question, a context, a claim and a passage."""
    clean = ([_CONTROL.sub("\ufffd", cell.replace("\r", "")) for cell in row] for row in unlabelled)
    rows = [list(_WIDTHS), *([*row, ""] for row in clean)]
    content = _workbook(rows) if path.suffix.lower() == ".xlsx" else _csv(rows)
    with replacing_privately(path) as file:
        file.write(content)


def question_of(record: Record) -> str:
    """The user's question and the turns before it, less any sentence with a marker."""
    turns = [turn for turn in without_markers(record.messages, record.marker) if not is_system(turn)]
    asked = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if asked is None:
        return ""
    earlier = [
        f"{turn['role'].capitalize()}: {shortened(text_of(turn), _MAX_EARLIER_TURN)}"
        for turn in turns[:asked][-_EARLIER_TURNS:]
    ]
    question = shortened(question_in(record) if record.passages else text_of(turns[asked]), _MAX_QUESTION)
    return "\n".join([*earlier, f"User: {question}"]) if earlier else question


def passage_for(record: Record, claim: str) -> str:
    return "\n\n".join(each.strip() for each in excerpt(record.passages, claim, _MAX_PASSAGE))


def _cells(record: Record, at: int) -> list[str]:
    texts = [fragment.text for fragment in record.fragments]
    field = record.fragments[at].field
    claim = texts[at][field.start if field else 0 :].strip()
    named = f"{field.name} = {claim}" if field else claim
    return [question_of(record), in_context(texts, at, claim), named, passage_for(record, named)]


def in_context(fragments: Sequence[str], at: int, claim: str) -> str:
    """The claim of that fragment, marked, with some of the reply around it."""
    lead, _, trail = fragments[at].rpartition(claim)
    before, after = "".join(fragments[:at]) + lead, trail + "".join(fragments[at + 1 :])
    context = f"{'…' if len(before) > _CONTEXT else ''}{before[-_CONTEXT:]}«{claim}»{after[:_CONTEXT]}"
    return (context + ("…" if len(after) > _CONTEXT else "")).strip()


def _csv(rows: list[list[str]]) -> bytes:
    """The rows as CSV, with the byte order mark without which Excel misreads UTF-8."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """An apostrophe keeps =1+1 from being run, and 3/4 from becoming a date."""
    is_safe = not cell or cell[0].isalpha() or cell[0] in "«…"
    return ("'" if not is_safe else "") + _INNER_FORMULA.sub(r"\1'", cell)


def _workbook(rows: list[list[str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.worksheets[0]
    for row in rows:
        sheet.append(row)
    for cell in (cell for row in sheet.iter_rows() for cell in row):
        cell.data_type, cell.alignment = "s", Alignment(wrap_text=True, vertical="top")
    for letter, width in zip("ABCDEF", _WIDTHS.values(), strict=True):
        sheet.column_dimensions[letter].width = width
    sheet.freeze_panes = "A2"
    sheet.add_data_validation(DataValidation("list", f'"{_LABELS}"', sqref=f"F2:F{len(rows) + 1}"))
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
