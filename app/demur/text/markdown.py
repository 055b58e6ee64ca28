"""Says what kind of Markdown block each line of a reply belongs to."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from demur.text.markup import TAG, has_code_syntax, is_for_program, reads_as_prose


class BlockKind(Enum):
    PROSE = auto()
    HEADING = auto()  # or a table's first row
    ROW = auto()
    TEXT = auto()  # prose that is fenced or indented as code is
    CODE = auto()
    JSON = auto()
    YAML = auto()
    LAYOUT = auto()  # a blank line, a rule, a fence, a table's separator


_LEAD = re.compile(
    r"[ \t>]*+(?P<item>(?:(?:[-*+•]|#?(?P<number>\d{1,3})[.)])[ \t]++)*+)"
    r"(?:\[[ xX]\] )?(?P<heading>#{1,6} +)?"
)
_FENCE = re.compile(r"(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+#.-]*+)[^`]*+$")
_FENCED = {
    **dict.fromkeys(("markdown", "md"), BlockKind.PROSE),
    **dict.fromkeys(
        ("", "text", "txt", "plain", "plaintext", "none", "output", "email", "csv", "tsv"), BlockKind.TEXT
    ),
    **dict.fromkeys(("json", "jsonc", "json5", "jsonl"), BlockKind.JSON),
    **dict.fromkeys(("yaml", "yml"), BlockKind.YAML),
}
_TAG = re.compile(TAG)
_ONLY_TAGS = re.compile(rf"(?:\s*+{TAG})++\s*+$")
# In ReAct's format. An action is a tool's name, and not a step that a person is told to take.
_ACTION = re.compile(r"\W*+Action(?: \d++)?\W{0,2}:\W*?(?:[\w.-]++(?:[\[(]|\W*+$)|\{|$)")
_ACTION_INPUT = re.compile(r"\W*+Action[ _]Input\W{0,2}:", re.IGNORECASE)
_LAYOUT = re.compile(r"[-*_=|: \t\r\n]*+$")
_ROW = re.compile(r"\||[^|`$.!?。！？।؟]++(?<= )\| ")  # the outer pipes are optional
_JSON_START = re.compile(r'\{\s*+(?:"|\}|$)|\[\s*+(?:[{"\]]|$|\[[\d"\[])|\[[-\d. ]++,[-\d., ]++\]\s*+$')
_JSON_SYNTAX = re.compile(r'\\.?|["{}\[\]]')
# Code that the model did not fence.
_BARE_CODE = re.compile(
    r"(?:async )?(?:def|function|fn|func) \w++\(|class \w++[(:]|from [\w.]++ import |#include |#!/"
    r"|import [\w.]++(?: as \w++)?;?\s*+$|(?:const|let|var) \w++ = |SELECT (?:\*|\w++(?:,| FROM|\s*+$))"
)


@dataclass(slots=True)
class Blocks:
    """The open blocks after some lines. Reading a line gives a new state, so a half line can be tried."""

    kind: BlockKind = BlockKind.LAYOUT  # of the last line
    lead: int = 0  # length of its indent, quote marks, list marker or heading marks
    closer: str = ""  # the line that would end the open fence
    fenced: BlockKind = BlockKind.CODE
    in_list: bool = False
    in_table: bool = False
    in_bare_code: bool = False
    last_number: int = 0  # the highest that has opened a line. A list's item has at most one more.
    bare_tag: str = ""  # that the last line opened, with nothing in it yet
    program_end: str = ""  # the tag that would end the open tool call
    for_program: bool = False  # the last line is
    json_depth: int = 0
    in_json_string: bool = False
    json_escape: bool = False

    def after(self, line: str) -> "Blocks":
        if self.closer:
            return self._in_fence(line)
        if self.program_end:
            return self._in_program(line)
        if self.json_depth and not line[0].isalpha():
            return replace(self, kind=BlockKind.JSON, lead=0)
        return self._opened_by(line)

    def through_program(self, text: str) -> tuple["Blocks", int]:
        """Reads a tool call up to its closing tag or the end of the text, and says how far that was."""
        before, tag, rest = text.partition(self.program_end)
        if not tag:
            return self, len(text)
        return self._next(BlockKind.PROSE), len(before + tag) if rest.strip() else len(text)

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
                    return self._next(BlockKind.PROSE), mark.end()
        return replace(self, json_depth=depth, in_json_string=quoted, json_escape=escape), len(text)

    def _next(self, kind: BlockKind = BlockKind.LAYOUT, lead: int = 0) -> "Blocks":
        return Blocks(kind, lead, in_list=self.in_list, last_number=self.last_number)

    def _in_fence(self, line: str) -> "Blocks":
        mark, closer = line.strip(" \t\r\n>"), self.closer.lstrip(" \t>")
        if mark.startswith(closer) and not mark.strip(closer):
            return self._next()
        if self.fenced is BlockKind.PROSE:
            inner = self._opened_by(line)
            return inner if inner.closer else replace(inner, closer=self.closer, fenced=BlockKind.PROSE)
        if self.fenced is not BlockKind.TEXT:
            return replace(self, kind=self.fenced, lead=0)
        # A fence that names no language is known by its lines.
        if _LAYOUT.match(line):
            return replace(self, kind=BlockKind.LAYOUT, lead=0)
        if _JSON_START.match(line.lstrip()):
            return replace(self, kind=BlockKind.JSON, fenced=BlockKind.JSON, lead=0)
        if has_code_syntax(line) or _BARE_CODE.match(line):
            return replace(self, kind=BlockKind.CODE, fenced=BlockKind.CODE, lead=0)
        return replace(self._laid_out(line), closer=self.closer, fenced=BlockKind.TEXT)

    def _laid_out(self, line: str) -> "Blocks":
        lead, numbered = self._lead(line)
        return (
            numbered._next(BlockKind.TEXT, lead.end()) if reads_as_prose(line) else self._next(BlockKind.CODE)
        )

    def _in_program(self, line: str) -> "Blocks":
        is_json = self.kind is BlockKind.JSON or _JSON_START.match(
            _TAG.sub("", line, count=1).lstrip() or "-"
        )
        kind = (
            BlockKind.LAYOUT
            if _ONLY_TAGS.match(line) or not line.strip()
            else BlockKind.JSON
            if is_json
            else BlockKind.CODE
        )
        return replace(self, kind=kind, lead=0, for_program=True)

    def _lead(self, line: str) -> tuple[re.Match[str], "Blocks"]:
        """Measures a line's marker. A number that does not go on from the last one may be the answer."""
        lead = _LEAD.match(line)
        assert lead
        if not lead["number"]:
            return lead, self
        number = int(lead["number"])
        if number > self.last_number + 1:
            lead = _LEAD.match(line, 0, lead.start("number"))
            assert lead
        return lead, replace(self, last_number=max(number, self.last_number))

    def _opened_by(self, line: str) -> "Blocks":
        if not line.strip():
            return replace(self._next(), in_bare_code=self.in_bare_code)
        lead, numbered = self._lead(line)
        rest, indented = line[lead.end() :], line[0] in " \t"
        in_list = bool(lead["item"]) or (self.in_list and indented)
        plain = Blocks(in_list=in_list, last_number=max(0, numbered.last_number))
        if fence := _FENCE.match(rest):
            margin = re.sub(r"[^>\t]", " ", lead[0])
            fenced = _FENCED.get(fence["language"].lower(), BlockKind.CODE)
            return replace(plain, closer=margin + fence["fence"], fenced=fenced)
        if program := self._program_opened_by(rest):
            return replace(plain, program_end=program)._in_program(rest)
        if _ACTION.match(line) or _ACTION_INPUT.match(line):
            return replace(plain, kind=BlockKind.CODE, for_program=True)
        follows_gap = self.kind in (BlockKind.LAYOUT, BlockKind.CODE, BlockKind.TEXT)
        is_deep = line.startswith(("    ", "\t")) and follows_gap and not in_list
        if (self.in_bare_code and indented) or _BARE_CODE.match(line) or (is_deep and has_code_syntax(line)):
            return replace(plain, kind=BlockKind.CODE, in_bare_code=True)
        if _LAYOUT.match(line):
            return replace(plain, in_list=False, in_table=self.in_table)
        if not lead[0].strip() and _JSON_START.match(rest):
            return replace(plain, kind=BlockKind.JSON)
        if is_deep:
            return self._laid_out(line)
        if _ROW.match(rest):
            return replace(
                plain,
                kind=BlockKind.ROW if self.in_table else BlockKind.HEADING,
                lead=lead.end(),
                in_table=True,
            )
        tag = _TAG.fullmatch(rest.rstrip()) if rest.startswith("<") and rest[1:2] != "/" else None
        kind = BlockKind.HEADING if lead["heading"] else BlockKind.PROSE
        return Blocks(
            kind,
            lead.end(),
            in_list=in_list,
            last_number=plain.last_number,
            bare_tag=tag["tag"] if tag else "",
        )

    def _program_opened_by(self, line: str) -> str:
        """The closing tag, if the line starts a tool call or code in tags."""
        tag = _TAG.match(line)
        if tag and "/" not in (line[1], tag[0][-2]):
            name, content = tag["tag"], line[tag.end() :]
        elif self.bare_tag:
            name, content = self.bare_tag, line
        else:
            return ""
        # Only a whole line shows code. Until then, its first sentence stands for it.
        return f"</{name}>" if is_for_program(name, re.split(r"[.!?。！？।؟]\s", content)[0]) else ""
