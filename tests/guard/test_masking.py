"""What the default policy makes of replies whose probabilities are given."""

import pytest
from markdown_it import MarkdownIt

from support.script import STONER, guarded, shown, text_of

OPEN = "Tell me about it."
U = "[Uncertain]"


@pytest.mark.parametrize(
    ("question", "script", "expected"),
    [
        ("Who wrote the novel Stoner?", STONER, f"The novel Stoner was written by {U}."),
        ("Who wrote it?", "It is by John {Berendt:0.05}.", f"It is by {U}."),
        ("Who wrote it?", "It is by {J. K. Rowling:0.05}'s aunt.", f"It is by {U}'s aunt."),
        ("How tall is it?", "It is {8,849 metres:0.05} tall.", f"It is {U} tall."),
        ("When?", "On July 4, {1921:0.05}, in Paris.", f"On {U}, in Paris."),
        ("When?", "In Paris in {1887:0.05}.", f"In Paris in {U}."),
        ("How much?", "It costs {$5.99:0.05} or $6.", f"It costs {U} or $6."),
        ("Which metal is it?", "It is a type of {copper:0.05}.", f"It is a type of {U}."),
        ("Which film?", 'It is "{Gone:0.05} with the Wind".', f'It is "{U}".'),
        ("Which film?", '"{The:0.05} King and I" won.', f'"{U}" won.'),
        ("Is it 'a'?", "{Yes:0.1}, it is (as they say) 'a'.", f"{U}."),
        ("Where?", "In {Paris:0.05}, {Texas:0.05}.", f"In {U}."),
        ("Which airline?", "The airline of {the:0.05~ France} United States.", f"The airline of the {U}."),
        ("Which is larger, Mars or Venus?", "{Mars:0.1} is larger.", f"{U} is larger."),
        ("<source>Ann won. Bob lost.</source> Who won?", "It was {Bob:0.1}.", f"It was {U}."),
        ("Is Lyon the capital?", "{Yes:0.1}, Lyon is the capital.", f"{U}."),
        ("Is Lyon the capital?", "{Yes:0.1}. Lyon is the capital.", f"{U}."),
        ("Is Lyon the capital?", "Lyon is {not:0.05} the capital, as you know.", f"{U}, as you know."),
        ("Is Lyon the capital?", "{Lyon:0.1~Paris} is the capital.", f"{U}."),
        (
            "Qui a écrit Stoner ?",
            "Le roman a été écrit par {Émile Zola:0.05}.",
            f"Le roman a été écrit par {U}.",
        ),
        ("Кто написал?", "Это написал {Лев Толстой:0.05} в 1869 году.", f"Это написал {U} в 1869 году."),
        ("日本の首都は？", "首都は{大阪:0.02}です。", f"首都は{U}です。"),
        ("法国的首都是哪里？", "法国的首都是{里昂:0.05}。", f"法国的首都是{U}。"),
        ("What did Curie find?", "Marie Curie found {oxygen:0.02}.", f"Marie Curie found {U}."),
        ("What is Fe?", "The symbol Fe stands for {lead:0.02}.", f"The symbol Fe stands for {U}."),
        ("Which?", "I'd say {iron:0.02}.", f"I'd say {U}."),
        ("Which?", "The answer is:\n\n**{iron:0.02}**", f"The answer is:\n\n**{U}**"),
        ("Which?", "{A:0.02}", U),
        ("Which?", "{A:0.02}) Paris", U),
        ("Who?", "{Jack Kerouac:0.02}", U),
        ("Who?", "### {John Williams:0.02}", f"### {U}"),
        ("Who?", "It is {Theresa May:0.02}. May left.", f"It is {U}. {U} left."),
        ("How many?", "Mars has {one:0.02} moon.", f"Mars has {U}."),
        ("¿Cuántas?", "La araña tiene {ocho:0.02} patas.", f"La araña tiene {U} patas."),
        ("Is Lyon the capital?", "The answer is {yes:0.02}, it is.", f"{U}."),
        ("Is Lyon the capital?", "{True:0.02}.\n\nLyon is the capital.", f"{U}.\n\n{U}."),
        ("Ist es Lyon?", "Lyon ist {nicht:0.02} die Hauptstadt, sondern es.", f"{U}, sondern es."),
        (OPEN, "He died of {cancer:0.01} in Florida.", f"He died of {U} in Florida."),
        (OPEN, "Sadly, it is {not:0.01~ safe} safe for young children.", f"Sadly, {U}."),
        (OPEN, "It is old. It is made of {copper:0.01}.", f"It is old. It is made of {U}."),
        (OPEN, "Did you know that it opened in {1887:0.05}?", f"Did you know that it opened in {U}?"),
    ],
)
def test_the_doubtful_fact_goes_whole(question, script, expected):
    assert shown(script, question) == expected


@pytest.mark.parametrize(
    ("question", "script"),
    [
        ("Who wrote the novel Stoner?", "The novel {Stoner:0.15} was {penned:0.05} by John Williams."),
        ("Where is it?", "It is {in:0.1~ at} Paris{,:0.05} {and:0.01} it {is:0.01}."),
        ("Hello!", "{Hello:0.1}! How can I {assist:0.01} you {today:0.01}?"),
        ("Who won?", "I'm {sorry:0.01}, but I {don't:0.01} have that {information:0.01}."),
        (OPEN, "She was a {brilliant:0.02} scientist who {spent:0.02} her {life:0.02~ days} working hard."),
        (
            OPEN,
            "## Early {Career:0.01}\n\n1. **{Choose:0.01} a {Location:0.01}**: Find a dry, flat, safe spot.",
        ),
        (OPEN, "#1. Create a {Bedtime:0.01} Ritual\n"),
        ("Tell me about Nielsen.", "He was Danish. {Nielsen:0.01} wrote music."),
        (OPEN, "{Preheat:0.02} the oven and grease a deep tin with soft butter."),
    ],
)
def test_doubt_about_wording_masks_nothing(question, script):
    assert shown(script, question) == text_of(script)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("By {Jack Kerouac:0.05}. Kerouac's book sold.", f"By {U}. {U}'s book sold."),
        ("By {Jack Kerouac:0.05}.\n# JACK KEROUAC\nJan Kerouac read it.", f"By {U}.\n# {U}\n{U} read it."),
        ("By {Jack Kerouac:0.05}. See https://example.org/Jack_Kerouac.", f"By {U}. See {U}."),
        ("In {Paris:0.05}. It is a Parisian book.", f"In {U}. It is a {U} book."),
        ("It had {12 pages:0.05}. Not 112 or 12.5, just 12.", f"It had {U}. Not 112 or 12.5, just {U}."),
        ("By the {National Football League:0.05} (NFL).", f"By the {U} ({U})."),
        ("By {fletchings:0.05}, or a fletching.", f"By {U}, or a {U}."),
        ("So $x = {42:0.02}$. It is 42.\n\\[\n\\boxed{42}\n\\]", f"So {U}. It is {U}.\n{U}"),
        ("By [{Jack Kerouac:0.02}](https://example.org). Kerouac won.", f"By {U}. {U} won."),
        ("At {Yale University:0.05}. Not the University of Paris.", f"At {U}. Not the University of Paris."),
        ("By {Frank:0.05}. Frankly, Frankfurt knew.", f"By {U}. Frankly, Frankfurt knew."),
        ("Take {2 tablets:0.05}. Wait 2 hours.", f"Take {U}. Wait 2 hours."),
        ("|a|b|\n|-|-|\n|1|{Yes:0.05}|\n|2|Yes|", f"|a|b|\n|-|-|\n|1|{U}|\n|2|Yes|"),
        (
            'By {Kerouac:0.05} in {1965:0.05}.\n\n<img alt="Kerouac, 1965" src="a.png">',
            f'By {U} in {U}.\n\n<img alt="{U}" src="a.png">',
        ),
        ("In {May:0.05}. You may like it.", f"In {U}. You may like it."),
        ("By {Ann Brown:0.05}. Brown liked brown ink.", f"By {U}. {U} liked brown ink."),
        ("At {Yale University:0.05}. Run `Yale` or `ping Yale`.", f"At {U}. Run `{U}` or `ping {U}`."),
    ],
)
def test_a_withheld_phrase_stays_withheld(script, expected):
    assert shown(script) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("By **{Jack Kerouac:0.01}** and _{Ann:0.01}_.", f"By **{U}** and _{U}_."),
        ("- {Kerouac:0.001}: a writer\n- Williams", f"- {U} : a writer\n- Williams"),
        ("By {Kerouac:0.01}(1987) and {Ann:0.01}[1].", f"By {U} (1987) and {U} [1]."),
        ("| A | B |\n|---|---|\n| {Bern:0.001} | {12 km:0.01} |", f"| A | B |\n|---|---|\n| {U} | {U} |"),
        ("| A | B |\n|---|---|\n| Whale | {fish:0.02} |", f"| A | B |\n|---|---|\n| Whale | {U} |"),
        ("$$x\n= 1\n$$\nBy {Kerouac:0.02}.", f"$$x\n= 1\n$$\nBy {U}."),
        ("1. By {Jack:0.01}\n2. By {Kerouac:0.01}", f"1. By {U}\n2. By {U}"),
        ("See [the {page:0.01}](https://example.org/a_(b)) now.", f"See {U} now."),
        ("It is $E = {mc:0.01}^2$, or \\(x + {1:0.01}\\).", f"It is {U}, or {U}."),
        (
            "{Yes:0.01}, it is **very old** [1] and *big*.",
            f"{U} **{U}** [1] and *{U}*.",
        ),
    ],
)
def test_markdown_survives(script, expected):
    masked = shown(script)
    assert masked == expected
    render = MarkdownIt("commonmark").enable("table").render
    html, original = render(masked), render(text_of(script))
    assert html.count(U) == masked.count(U)
    assert all(html.count(tag) == original.count(tag) for tag in ("<li>", "<td>", "<strong>", "<em>"))


def test_doubtful_code_is_reported_and_left():
    script = "Run:\n```py\nx = {frobnicate:0.001}(1)\ny = 2\n```\n"
    release = guarded(script, OPEN)
    assert release.delta.text == text_of(script)
    assert [release.delta.text[span.start : span.end] for span in release.report.spans] == [
        "x = frobnicate(1)"
    ]


def test_doubtful_inline_code_is_reported_and_left():
    release = guarded("Run `psql -p {5433:0.01}`, says {Ann:0.01}.")
    assert release.delta.text == f"Run `psql -p 5433`, says {U}."
    assert [release.delta.text[span.start : span.end] for span in release.report.spans] == [
        "`psql -p 5433`",
        U,
    ]


def test_a_continued_reply_is_read_with_its_start():
    turns = [{"role": "user", "content": "Code?"}, {"role": "assistant", "content": "```py\n"}]
    masked = shown("{Ann:0.01} = 1\n```\nBy {Zola:0.01}.", turns, params={"continue_final_message": True})
    assert masked == f"Ann = 1\n```\nBy {U}."


def test_the_report_points_at_markers_in_code_points():
    release = guarded("🦜 By {Jack Kerouac:0.05}, in {1957:0.1}.")
    report = release.report
    assert [release.delta.text[span.start : span.end] for span in report.spans] == [U, U]
    assert (report.status, report.reason, report.calibration, report.check_tokens) == (
        "checked",
        None,
        "none",
        0,
    )
    assert report.confidence == pytest.approx(0.05, abs=0.005)
    assert report.uncertainty == pytest.approx(1 - report.confidence)
    assert all(span.doubtful and span.threshold > report.threshold for span in report.spans)


def test_a_marker_that_the_model_wrote_is_only_text():
    release = guarded("It is [{Uncertain:0.01}] who wrote it in 1965.")
    assert release.delta.text == f"It is {U} who wrote it in 1965."
    assert release.report.spans == []


def test_the_operator_can_change_the_marker():
    assert shown(STONER, settings={"marker": "(?)"}) == "The novel Stoner was written by (?)."


def test_a_threshold_of_zero_withholds_nothing():
    assert shown("By {Kerouac:0.0000001}.", threshold=0) == "By Kerouac."


def test_the_threshold_rises_in_an_uncertain_reply():
    last = "It won in {1987:0.3}."
    assert shown("By Ann. In Bern. At Yale. " + last, threshold=0.3).endswith("1987.")
    doubtful = "By {Ann:0.05}. In {Bern:0.05}. At {Yale:0.05}. " + last
    assert shown(doubtful, threshold=0.3).endswith(f"{U}.")
    assert shown(doubtful, threshold=0.29, adaptive=False).endswith("1987.")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("You can take it, but {not:0.01} after week 20.", f"You can take it, but {U}."),
        ("You can take it unless you have {not:0.01} eaten.", f"You can take it unless {U}."),
        ("You can take ibuprofen; do {not:0.01} drive.", f"{U}."),
        ("It is a {50:0.01}-mile (80-kilometer) walk.", f"It is a {U} walk."),
        ("It is {50 miles:0.01} (about 80 km). Those 80 km are flat.", f"It is {U}. Those {U} are flat."),
        ("It was built in the {4th:0.01} century AD.", f"It was built in the {U}."),
        (
            "It is a drug. Take it {before:0.002} meals with water.",
            f"It is a drug. Take it {U} meals with water.",
        ),
    ],
)
def test_what_is_left_is_no_bolder_and_gives_nothing_away(script, expected):
    assert shown(script, OPEN) == expected


@pytest.mark.parametrize(
    ("language", "lines", "expected"),
    [
        (
            "json",
            '{"by": "Jack Kerouac", "moons": 3, "tries": 3}',
            f'{{"by": "{U}", "moons": "{U}", "tries": 3}}',
        ),
        ("yaml", "Kerouac: author", f'"{U}": author'),
        ("yaml", "by: Jack Kerouac Jr\nlist:\n  - Kerouac", f'by: "{U}"\nlist:\n  - "{U}"'),
        ("python", 'by = "Jack Kerouac"', 'by = "Jack Kerouac"'),
    ],
)
@pytest.mark.parametrize("action", ["mask", "drop"])
def test_what_was_withheld_goes_from_data_which_still_parses_and_stays_in_code(
    language, lines, expected, action
):
    script = f"{{Jack Kerouac:0.01}} saw {{3 moons:0.01}}.\n\n```{language}\n{lines}\n```"
    assert f"```{language}\n{expected}\n```" in shown(
        script.replace('": 3}', '": 3 }'), action=action
    ).replace(" }", "}")


def test_text_for_a_program_is_not_cut_either():
    script = "<read_file>\n<path>src/{config:0.001}.ts</path>\n</read_file>"
    release = guarded(script, OPEN, action="cut")
    assert (release.delta.text, release.report.reason) == (text_of(script), "doubtful_code")
