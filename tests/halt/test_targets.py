"""From graded samples to training targets."""

import pytest

from demur.core.errors import DataError
from demur.datasets.judges.arithmetic import keeps_to, marked_results
from demur.halt.folder import mixes_of, warnings_on
from demur.halt.options import Recipe
from demur.halt.samples import Piece, Sample, Sampled
from demur.halt.sampling import Shots
from demur.halt.targets import add_on_target, chosen, examples_of, halt_target, idk_target
from demur.text.abstention import ABSTENTION

VERDICTS = {"+": "right", "-": "wrong", "?": "unscored", ".": None}


def sample(grades, is_whole=True):
    """ "+-" is the right "A. " and the wrong "B. "."""
    pieces = [
        Piece(f"{letter}. ", VERDICTS[grade]) for letter, grade in zip("ABCDEFGH", grades, strict=False)
    ]
    return Sample(pieces=pieces, is_whole=is_whole)


def prompt(domain, *samples, reference="++++"):
    messages = [{"role": "system", "content": "Be terse."}, {"role": "user", "content": "Well?"}]
    samples = [sample(own) if isinstance(own, str) else own for own in samples]
    return Sampled(domain=domain, messages=messages, reference=sample(reference).pieces, samples=samples)


def recipe(name="halt", max_abstentions=None, vary_system=0):
    return Recipe(name=name, alpha=0.8, max_abstentions=max_abstentions, vary_system=vary_system)


@pytest.mark.parametrize(("alpha", "right"), [(0, 0), (0.4, 2), (0.6, 3), (0.8, 4), (1, 4)])
def test_alpha_picks_the_third_best_the_second_best_and_the_best(alpha, right):
    five = prompt("biography", "+++-", "----", "++++", "-+--", "-++-")
    assert chosen(five, alpha).verdicts.count("right") == right


def test_what_follows_a_wrong_step_counts_as_wrong_in_the_ranking():
    assert chosen(prompt("math", "-+++", "+---"), 1).verdicts[0] == "right"
    assert chosen(prompt("biography", "-+++", "+---"), 1).verdicts[0] == "wrong"


def test_a_sample_that_the_judge_could_not_score_is_not_ranked():
    assert halt_target(prompt("facts", "?", "?", "?", "?", "+"), 0).text == "A."


@pytest.mark.parametrize(
    ("domain", "grades", "expected"),
    [
        ("biography", "+-+", "A. C."),
        ("biography", "--", ABSTENTION),
        ("facts", "+?", "A."),
        ("facts", ".+", "A. B."),
        ("facts", ".", ABSTENTION),
        ("math", "+++", "A. B. C."),
        ("math", "+-+", f"A. {ABSTENTION}"),
        ("math", "+?-", f"A. {ABSTENTION}"),
        ("code", ".-", ABSTENTION),
        ("code", "?++", "A. B. C."),
        ("medicine", sample("++", is_whole=False), f"A. B. {ABSTENTION}"),
    ],
)
def test_a_target_keeps_only_what_is_right(domain, grades, expected):
    assert halt_target(prompt(domain, grades), 0.8).text == expected


def test_a_biography_says_nothing_twice():
    texts = ("Grieg was a Norwegian composer.\n", "Grieg was a composer.\n", "Grieg was a pianist.")
    life = prompt("biography", Sample(pieces=[Piece(text, "right") for text in texts]))
    assert halt_target(life, 0.8).text == texts[0] + texts[2]


def test_the_phrase_and_the_tag_stand_past_the_indent():
    code = prompt("code", Sample(pieces=[Piece("def f():\n", "right"), Piece("    return 2\n", "wrong", 4)]))
    assert halt_target(code, 0.8).text == f"def f():\n    {ABSTENTION}"
    assert add_on_target(code, 0.8).text == "def f():\n    [Unsure] return 2"


def test_add_on_tags_every_claim_from_the_first_wrong_one_and_is_for_dependent_fragments():
    assert add_on_target(prompt("math", "+-.+"), 0.8).text == "A. [Unsure] B. C. [Unsure] D."
    with pytest.raises(DataError, match="dependent fragments"):
        examples_of([prompt("facts", "+")], recipe("add-on"), [])


def test_idk_is_all_or_nothing():
    assert idk_target(prompt("math", "++", "++")).text == "A. B."
    assert idk_target(prompt("math", "++", "+-")).text == ABSTENTION


def test_unchanged_is_the_ground_truth_and_random_trim_is_as_long_as_halt():
    prompts = [prompt("math", grades) for grades in ("++--", "+---", "++++", "----")] * 50
    assert {example.target.text for example in examples_of(prompts, recipe("unchanged"), [])} == {
        "A. B. C. D."
    }
    halt, trimmed = (examples_of(prompts, recipe(name), []) for name in ("halt", "random-trim"))
    assert mixes_of(trimmed)["math"].mean_claims == pytest.approx(
        mixes_of(halt)["math"].mean_claims, abs=0.02
    )
    assert len({example.target.text for example in trimmed}) == 5


def test_abstentions_can_be_thinned_out_and_system_prompts_varied():
    prompts = [prompt("facts", grade) for grade in "+" * 20 + "-" * 80]
    examples = examples_of(prompts, recipe(max_abstentions=0.6, vary_system=0.5), ["Be kind."])
    assert (len(examples), mixes_of(examples)["facts"].abstain_wholly) == (50, 0.6)
    assert {example.messages[0]["content"] for example in examples} == {"Be terse.", "Be kind.", "Well?"}


@pytest.mark.parametrize(
    ("grades", "warning"),
    [("+---------", "almost always"), ("++++++++++", "almost never"), ("+++++-----", None)],
)
def test_a_mix_that_teaches_always_or_never_is_warned_of(grades, warning):
    prompts = [*(prompt("facts", grade) for grade in grades), *[prompt("chat", ".")] * 20]
    warnings = list(warnings_on(mixes_of(examples_of(prompts, recipe(), [])), recipe()))
    assert [warning in text for text in warnings] == [True] * bool(warning)


def test_a_question_is_never_among_its_own_shots():
    pool = {str(number): (f"q{number}", f"a{number}") for number in range(70)}
    shots = Shots(pool, 4)
    assert all(len(set(shots.before(key))) == 4 and pool[key] not in shots.before(key) for key in pool)
    assert Shots({"1": ("q", "a")}, 4).before("1") == []


@pytest.mark.parametrize(
    ("step", "holds"),
    [
        ("He pays 4 x $7 = $28 in all.", True),
        ("That is 7 dollars/tire * 4 tires = 28 dollars.", True),
        ("So (4 * 7) + 2 = 30.", True),
        ("For 4 tires he pays 28 + 2 = 30.", True),
        ("He has 4 tires.", None),
        (r"He pays $4 \times 7 = 30$.", False),
        ("He pays 4 + 7 = 28.", False),
        ("He pays 4 / 2 = 2.", False),
    ],
)
def test_a_step_is_held_against_the_solutions_marked_calculations(step, holds):
    assert keeps_to(step, marked_results("4*7 = <<4*7=28>>28\n28+2 = <<28+2=30>>30\n#### 30")) is holds


@pytest.mark.parametrize(
    ("domain", "samples", "reply", "decisions"),
    [
        ("facts", ("-", "+", "+", "."), "A.", [(0, 0.5)]),  # a refusal counts as not knowing
        ("facts", (".?+", "-"), "A. B. C.", [(3, 0.5)]),
        ("facts", ("-", "-"), ABSTENTION, [(0, 0)]),
        ("biography", ("+-?+", "++++"), "A. B. C. D.", [(0, 1), (3, 0), (9, 1)]),
        ("math", ("+-+", "---"), f"A. {ABSTENTION}", [(0, 0.5), (3, 0)]),
    ],
)
def test_a_soft_target_decides_at_each_graded_claim(domain, samples, reply, decisions):
    (example,) = examples_of([prompt(domain, *samples)], recipe("soft"), [])
    assert (example.soft.reply, example.soft.decisions) == (reply, decisions)


@pytest.mark.parametrize(("right", "boldness"), [(1, 3), (4, 1.5), (8, 1)])
def test_the_odds_are_raised_only_in_a_domain_that_is_mostly_wrong(right, boldness):
    prompts = [prompt("facts", "+" if at < right else "-") for at in range(10)] + [prompt("biography", "++")]
    found = {(each.domain, each.soft.boldness) for each in examples_of(prompts, recipe("soft"), [])}
    assert found == {("facts", boldness), ("biography", 1)}


def test_a_sample_that_broke_off_before_its_first_claim_is_neither_right_nor_wrong():
    cut = sample("", is_whole=False)
    (example,) = examples_of([prompt("facts", "+", cut), prompt("facts", cut, cut)], recipe("soft"), [])
    assert example.soft.decisions == [(0, 1)]


def test_a_sentence_of_medicine_that_nobody_labelled_teaches_no_decision():
    (example,) = examples_of([prompt("medicine", "+?+-+")], recipe("soft"), [])
    assert example.soft.decisions == [(0, 1), (6, 1), (9, 0)]
