"""What each action does to a fragment, once its marks are decided."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from demur.policy.decision import Mark
from demur.policy.policy import MARKER, ActionName, EnforcedAction, Policy
from demur.text.abstention import ABSTENTION
from demur.text.claims import Claim
from demur.text.fragments import Fragment
from demur.text.lexicon import Role
from demur.text.markdown import BlockKind

_PAIRS = ("()", "[]", "“”", "‘’", '""', "''")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+(?:"|$)|(?<!\w)'[^']*+'""")
_YAML_VALUE = re.compile(r"""[\s-]*+(?:[^:\[\]{}"']++: )?(?P<value>[^\s\[\]{}"'](?:[^\n:]|:(?=\S))*+)$""")
_SCALAR = re.compile(r"""(?!- )[^\s,:\[\]{}"](?:[^\n,:\[\]{}]|:(?=\S)|,(?=\d{3}\b))*(?<!\s)""")


@dataclass(slots=True)
class Edit:
    text: str
    marks: Sequence[Mark] = ()  # to report, placed in `text`
    removed: Sequence[Mark] = ()  # placed in the fragment
    ends_reply: bool = False


@dataclass(frozen=True, slots=True)
class Wording:
    """What the operator has Demur write."""

    marker: str = MARKER
    notice: str | None = None


class Editor:
    """Changes nothing and reports every span: the action `annotate`."""

    def passed(self, claim: Claim, edit: Edit) -> Edit:
        """Takes a fragment of JSON, which has an editor of its own."""
        return edit

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        return Edit(claim.fragment.text, marks)

    def flush(self) -> str:
        """Whatever is still to be written when the prose ends."""
        return ""

    def before_stop(self) -> str:
        """Whatever is still to be written when the model abstains."""
        return ""


class Mask(Editor):
    _BETWEEN_NEIGHBOURS = re.compile(r"[ ,，、的·・/–-]*")
    _STRUCTURE = re.compile(r"[*_~|\n]")

    def __init__(self, marker: str) -> None:
        self._marker = marker

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        source, text, at = claim.fragment.text, "", 0
        removed = self._stretches(claim, [mark for mark in marks if mark.withheld])
        kept = [mark for mark in marks if mark.doubtful and mark.is_code]
        reported = []
        for mark in sorted(removed + kept, key=lambda mark: mark.start):
            shown, quote = source[mark.start : mark.end] if mark in kept else self._marker, ""
            if (
                mark not in kept and not claim.is_prose
            ):  # in JSON and YAML, it must be a string or stand in one
                shown = json.dumps(shown, ensure_ascii=False)[1:-1]
                quote = "" if _is_in_string(source, mark.start) else '"'
            text += source[at : mark.start] + quote
            reported.append(replace(mark, start=len(text), end=len(text) + len(shown)))
            text, at = text + shown + quote, mark.end
            # Markdown would read [Uncertain](1987) as a link, and [Uncertain]: Paris as a link's definition.
            binds = ("(", "[", ":") if mark.start == claim.fragment.lead else ("(", "[")
            if claim.is_prose and shown.endswith("]") and source.startswith(binds, at):
                text += " "
        return Edit(text + source[at:], reported, removed)

    def _stretches(self, claim: Claim, marks: Sequence[Mark]) -> list[Mark]:
        """What each marker replaces. Neighbours share one, and none swallows Markdown's structure."""
        text = claim.fragment.text
        stretches: list[Mark] = []
        for run in (run for mark in marks for run in self._runs(claim, mark)):
            if (stretches and run.start < stretches[-1].end) or (
                stretches
                and claim.is_prose
                and self._BETWEEN_NEIGHBOURS.fullmatch(text, stretches[-1].end, run.start)
            ):
                stretches[-1] = stretches[-1].joined(run)
            else:
                stretches.append(run)
        return stretches

    def _runs(self, claim: Claim, mark: Mark) -> Iterator[Mark]:
        words = [word for word in claim.words if mark.start <= word.start < mark.end]
        if not words:
            yield mark if claim.is_prose else _whole_scalar(claim.fragment.text, mark)
            return
        runs = [[words[0]]]
        for word in words[1:]:
            last = runs[-1][-1]
            gap = claim.fragment.text[last.end : word.start]
            if Role.MARKUP in (last.role, word.role) or self._STRUCTURE.search(gap):
                runs.append([])
            runs[-1].append(word)
        for run in runs:
            is_filler = len(runs) > 1 and all(word.role in (Role.FUNCTION, Role.MARKUP) for word in run)
            if not is_filler:
                yield _balanced(claim.fragment.text, replace(mark, start=run[0].start, end=run[-1].end))


class Flag(Mask):
    """Leaves the text, and puts the marker after what `mask` would withhold."""

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        source, text, at, reported = claim.fragment.text, "", 0, []
        flagged = self._stretches(claim, [mark for mark in marks if mark.withheld]) if claim.is_prose else []
        others = [mark for mark in marks if mark.doubtful and not (mark.withheld and claim.is_prose)]
        for mark in sorted(flagged + others, key=lambda mark: mark.start):
            text += source[at : mark.start]
            reported.append(replace(mark, start=len(text), end=len(text) + mark.end - mark.start))
            text, at = text + source[mark.start : mark.end], mark.end
            if mark in flagged:
                text += f" {self._marker}" + " " * source.startswith(("(", "["), at)
        return Edit(text + source[at:], reported)


class Cut(Editor):
    def __init__(self, wording: Wording) -> None:
        self._phrase = wording.notice or ABSTENTION

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        fragment = claim.fragment
        doubtful = [mark for mark in marks if mark.doubtful]
        if not doubtful or (
            (fragment.kind is BlockKind.JSON or fragment.for_program) and not doubtful[0].stops
        ):
            return Edit(fragment.text, doubtful)
        if fragment.kind is BlockKind.PROSE and not fragment.closer:
            before = fragment.text[: fragment.lead]
        else:
            before = "" if fragment.starts_line else "\n"
            if (
                fragment.kind is not BlockKind.HEADING or fragment.closer
            ):  # the phrase must stand outside the code or the table
                before += f"{fragment.closer}\n"
        cause = _weakest(doubtful)
        return Edit(
            before + self._phrase,
            [replace(cause, start=len(before), end=len(before + self._phrase))],
            [replace(cause, start=0, end=len(fragment.text))],
            ends_reply=True,
        )


class Drop(Editor):
    def __init__(self, wording: Wording) -> None:
        self._marker = wording.marker
        self._mask = Mask(wording.marker)
        self._phrase = wording.notice or ABSTENTION
        self._gap = ""  # whitespace after the last kept text, held until more is kept
        self._lead = ""  # the list marker of a line whose first sentence went
        self._line_has_text = False
        self._has_text = False
        self._last_was_dropped = False
        self._dropped_any = False
        self._kept_a_claim = False
        self._lost_parent: tuple[int, Mark] | None = None  # the indent of a list item that went, and why
        self._is_orphan = False  # the line stands under that item

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        fragment = claim.fragment
        words = fragment.text.rstrip()
        trail = fragment.text[len(words) :]
        if fragment.starts_line:
            self._lead, self._line_has_text = "", False
        if not words:
            if not self._last_was_dropped or (self._has_text and not self._gap.endswith("\n\n")):
                self._gap += trail
            return Edit("")
        withheld = [mark for mark in marks if mark.withheld]
        if self._lost_parent and fragment.starts_line:
            self._is_orphan = fragment.kind is BlockKind.PROSE and _indent(words) > self._lost_parent[0]
            self._lost_parent = self._lost_parent if self._is_orphan else None
        if self._lost_parent and self._is_orphan:  # left in, it would be read as part of the item above
            return self._dropped(fragment, self._lost_parent[1])
        if withheld:
            # No table survives without its first row, no section without its heading, and no fence or JSON
            # without any line.
            is_title = fragment.kind is BlockKind.HEADING or (
                fragment.starts_line
                and not fragment.lead
                and trail.endswith("\n")
                and claim.words
                and claim.words[-1].in_title
            )
            is_warning_row = fragment.kind is BlockKind.ROW and claim.may_warn
            if fragment.closer or not claim.is_prose or is_title or is_warning_row:
                return self._kept(claim, self._mask.edit(claim, marks))
            if claim.may_warn:  # without it, what is left would be bolder than the reply was
                end = len(words) - words.endswith((".", "!", "。"))
                whole = replace(_weakest(withheld), start=max(fragment.lead, _indent(words)), end=end)
                text = words[: whole.start] + self._marker
                edit = Edit(text + fragment.text[end:], [replace(whole, end=len(text))], [whole])
                return self._kept(claim, edit)
            if fragment.starts_line and words[: fragment.lead].strip(" \t>"):
                self._lost_parent = _indent(words), _weakest(withheld)
            self._lead += fragment.text[: fragment.lead]
            return self._dropped(fragment, _weakest(withheld))
        return self._kept(claim, Edit(fragment.text, [mark for mark in marks if mark.doubtful]))

    def _dropped(self, fragment: Fragment, cause: Mark) -> Edit:
        self._last_was_dropped = self._dropped_any = True
        if self._line_has_text and fragment.text.endswith("\n"):
            self._gap = fragment.text[len(fragment.text.rstrip()) :]
        return Edit("", [replace(cause, start=0, end=0)], [replace(cause, start=0, end=len(fragment.text))])

    def flush(self) -> str:
        gap, self._gap = self._gap, ""
        if self._dropped_any and not self._kept_a_claim:
            self._dropped_any = False
            return ((gap or "\n\n") if self._has_text else "") + self._phrase
        return "" if self._last_was_dropped else gap

    def before_stop(self) -> str:
        gap, self._gap, self._dropped_any = self._gap, "", False
        return gap if self._has_text else ""

    def passed(self, claim: Claim, edit: Edit) -> Edit:
        return self._kept(claim, edit)

    def _kept(self, claim: Claim, edit: Edit) -> Edit:
        before, words = self._gap + self._lead, edit.text.rstrip()
        self._gap, self._lead = edit.text[len(words) :], ""
        shift = len(before)
        if self._dropped_any and not self._has_text and claim.is_prose:
            # An item that has lost its parent would be read as indented code.
            shift -= len(before + words) - len((before + words).lstrip())
        self._line_has_text = self._has_text = True
        self._last_was_dropped, self._lost_parent = False, None
        self._kept_a_claim |= bool(claim.spans) and claim.fragment.kind is not BlockKind.HEADING
        marks = [replace(mark, start=mark.start + shift, end=mark.end + shift) for mark in edit.marks]
        return Edit((before + words)[len(before) - shift :], marks, edit.removed)


class UntilStop(Editor):
    """Under any action that withholds, a model's own abstention ends the reply as `cut` would."""

    def __init__(self, editor: Editor, wording: Wording) -> None:
        self._editor = editor
        self._cut = Cut(wording)

    def passed(self, claim: Claim, edit: Edit) -> Edit:
        return self._editor.passed(claim, edit)

    def edit(self, claim: Claim, marks: Sequence[Mark]) -> Edit:
        if not any(mark.stops for mark in marks):
            return self._editor.edit(claim, marks)
        before, edit = self._editor.before_stop(), self._cut.edit(claim, marks)
        shifted = [replace(m, start=m.start + len(before), end=m.end + len(before)) for m in edit.marks]
        return replace(edit, text=before + edit.text, marks=shifted)

    def flush(self) -> str:
        return self._editor.flush()


@dataclass(frozen=True, slots=True)
class Action:
    editor: Callable[[Wording], Editor]  # for one choice
    checks: bool = True  # the reply is read and rated
    enforces: bool = True  # what is doubtful is kept from the client
    ends_reply: bool = False  # at its first doubtful fragment
    edits_json: bool = True
    holds_reply: bool = False  # none of it goes out if any is doubtful
    escalates: bool = False  # and the fallback answers in its place


def _masking(wording: Wording) -> Editor:
    return UntilStop(Mask(wording.marker), wording)


ACTIONS: dict[ActionName, Action] = {
    "mask": Action(_masking),
    "cut": Action(lambda wording: UntilStop(Cut(wording), wording), ends_reply=True),
    "drop": Action(lambda wording: UntilStop(Drop(wording), wording)),
    "flag": Action(lambda wording: UntilStop(Flag(wording.marker), wording), edits_json=False),
    "replace": Action(_masking, ends_reply=True, holds_reply=True),
    "escalate": Action(_masking, ends_reply=True, holds_reply=True, escalates=True),
    "annotate": Action(lambda _: Editor(), enforces=False, edits_json=False),
    "off": Action(lambda _: Editor(), checks=False, enforces=False, edits_json=False),
}


def enforced(policy: Policy) -> Policy:
    """The policy itself, or the same under `mask` if its action is not one that edits fragments away."""
    return policy if policy.action in get_args(EnforcedAction) else replace(policy, action="mask")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_in_string(line: str, at: int) -> bool:
    return any(string.start() < at < string.end() for string in _STRING.finditer(line))


def _whole_scalar(line: str, mark: Mark) -> Mark:
    """Widens a mark outside quotation marks to its whole value, so that a string can take its place."""
    if (plain := _YAML_VALUE.match(line.rstrip())) and plain.start("value") <= mark.start:  # commas and all
        return replace(mark, start=plain.start("value"), end=plain.end())
    scalars = () if _is_in_string(line, mark.start) else _SCALAR.finditer(line)
    scalar = next((found for found in scalars if found.start() <= mark.start < found.end()), None)
    return replace(mark, start=scalar.start(), end=max(mark.end, scalar.end())) if scalar else mark


def _balanced(text: str, mark: Mark) -> Mark:
    """Takes in the quotation mark or bracket just outside, if its partner is inside."""
    inside, start, end = text[mark.start : mark.end], mark.start, mark.end
    if text[start - 1 : start] + text[end : end + 1] in _PAIRS:
        return mark
    for opener, closer in map(tuple, _PAIRS):
        if text[start - 1 : start] == opener and f"{closer} " in inside.replace(",", " "):
            start -= 1
        if text[end : end + 1] == closer and f" {opener}" in inside:
            end += 1
    return replace(mark, start=start, end=end)


def _weakest(marks: Sequence[Mark]) -> Mark:
    return min(marks, key=lambda mark: mark.confidence)
