"""Says what kind of Markdown block each line of a reply belongs to."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto


class Kind(Enum):
    PROSE = auto()
    HEADING = auto()  # or a table's first row
    ROW = auto()
    CODE = auto()
    JSON = auto()
    LAYOUT = auto()  # a blank line, a rule, a fence, a table's separator


_LEAD = re.compile(
    r"[ \t>]*+(?P<item>(?:(?:[-*+•]|#?\d{1,3}[.)])[ \t]++)*+)(?:\[[ xX]\] )?(?P<heading>#{1,6} +)?"
)
_FENCE = re.compile(r"(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+#.-]*+)[^`]*+$")
_LAYOUT = re.compile(r"[-*_=|: \t\r\n]*+$")
_ROW = re.compile(r"\||[^|`$.!?。！？।؟]++(?<= )\| ")  # the outer pipes are optional
_JSON_START = re.compile(r'\{\s*+(?:"|\}|$)|\[\s*+(?:[{"\]]|$|\[[\d"\[])|\[[-\d., ]++\]\s*+$')
_JSON_SYNTAX = re.compile(r'\\.?|["{}\[\]]')
# Code that the model did not fence.
_BARE_CODE = re.compile(
    r"(?:async )?(?:def|function|fn|func) \w++\(|class \w++[(:]|from [\w.]++ import |#include |#!/"
    r"|import [\w.]++(?: as \w++)?;?\s*+$|(?:const|let|var) \w++ = |SELECT (?:\*|\w++(?:,| FROM|\s*+$))"
)


@dataclass(frozen=True, slots=True)
class Blocks:
    """The open blocks after some lines. Reading a line gives a new state, so a half line can be tried."""

    kind: Kind = Kind.LAYOUT  # of the last line
    lead: int = 0  # length of its indent, quote marks, list marker or heading marks
    closer: str = ""  # the line that would end the open fence
    fenced: Kind = Kind.CODE
    in_list: bool = False
    in_table: bool = False
    in_bare_code: bool = False
    json_depth: int = 0
    in_json_string: bool = False
    json_escape: bool = False

    def after(self, line: str) -> "Blocks":
        if self.closer:
            mark = line.strip(" \t\r\n>")
            closer = self.closer.lstrip(" \t>")
            if mark.startswith(closer) and not mark.strip(closer):
                return Blocks(in_list=self.in_list)
            return replace(self, kind=self.fenced, lead=0)
        if self.json_depth and not line[0].isalpha():
            return replace(self, kind=Kind.JSON, lead=0)
        if not line.strip():
            return Blocks(in_list=self.in_list, in_bare_code=self.in_bare_code)
        return self._opened_by(line)

    def through_json(self, text: str) -> tuple["Blocks", int]:
        """Reads JSON up to the end of its value or of the text, and says how far that was."""
        depth, quoted, escape = self.json_depth, self.in_json_string, False
        for mark in _JSON_SYNTAX.finditer(text, int(self.json_escape)):
            escape = mark[0] == "\\"
            if mark[0] == '"':
                quoted = not quoted
            elif not quoted and mark[0] in "{[]}":
                depth += 1 if mark[0] in "{[" else -1
                if not depth:
                    return Blocks(Kind.PROSE, in_list=self.in_list), mark.end()
        return replace(self, json_depth=depth, in_json_string=quoted, json_escape=escape), len(text)

    def _opened_by(self, line: str) -> "Blocks":
        lead = _LEAD.match(line)
        assert lead
        rest = line[lead.end() :]
        indented = line[0] in " \t"
        in_list = bool(lead["item"]) or (self.in_list and indented)
        if fence := _FENCE.match(rest):
            fenced = Kind.JSON if fence["language"].lower().startswith("json") else Kind.CODE
            margin = re.sub(r"[^>\t]", " ", lead[0])
            return Blocks(closer=margin + fence["fence"], fenced=fenced, in_list=in_list)
        deep = line.startswith(("    ", "\t")) and self.kind in (Kind.LAYOUT, Kind.CODE) and not in_list
        if deep or (self.in_bare_code and indented) or _BARE_CODE.match(line):
            return Blocks(Kind.CODE, in_bare_code=True)
        if _LAYOUT.match(line):
            return Blocks(in_table=self.in_table)
        if not lead[0].strip() and _JSON_START.match(rest):
            return Blocks(Kind.JSON, in_list=in_list)
        if _ROW.match(rest):
            return Blocks(
                Kind.ROW if self.in_table else Kind.HEADING, lead.end(), in_list=in_list, in_table=True
            )
        return Blocks(Kind.HEADING if lead["heading"] else Kind.PROSE, lead.end(), in_list=in_list)
