"""One value in many forms is one value, and the same digits need not be."""

from datetime import date

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from demur.text.phrases import canonical
from demur.text.value_reader import read_values
from demur.text.values import ValueIndex
from support.script import shown

U = "[Uncertain]"


def bears_out(source, claim, language="en"):
    index = ValueIndex()
    for value in read_values(source, language):
        index.add(value, True)
    (value,) = read_values(claim, language)
    return bool(index.bearing_out(value))


@pytest.mark.parametrize(
    ("one", "other", "language"),
    [
        ("12000", "12,000", "en"),
        ("thirty days", "30 days", "en"),
        ("a hundred and five", "105", "en"),
        ("78%", "78 per cent", "en"),
        ("$3.2 million", "3,200,000 dollars", "en"),
        ("500mg", "500 milligrams", "en"),
        ("1 1/2 cups", "1.5 cups", "en"),
        ("twice a day", "2 times", "en"),
        ("week 20", "20 weeks", "en"),
        ("2019-03-04", "March 4, 2019", "en"),
        ("the fourth of July", "July 4th", "en"),
        ("5:30 pm", "17:30", "en"),
        ("ORD-4821", "ord4821", "en"),
        ("+44 20 7946 0958", "020 7946 0958", "en"),
        ("+12125550190", "(212) 555-0190", "en"),
        ("1-800-555-0100", "800-555-0100", "en"),
        ("0049 30 1234567", "030 1234567", "de"),
        ("3/4/85", "March 4, 1985", "en"),
        ("16.181", "16181", "de"),
        ("3,50 Euro", "€3,5", "de"),
        ("am 4. März 2019", "04.03.2019", "de"),
        ("двадцать пять километров", "25 км", "ru"),
        ("2019年3月4日", "2019-03-04", "zh"),
        ("3万元", "¥30000", "zh"),
    ],
)
def test_two_forms_of_a_value_bear_each_other_out(one, other, language):
    assert bears_out(one, other, language)
    assert bears_out(other, one, language)


@pytest.mark.parametrize(
    ("source", "claim"),
    [
        ("10 seconds", "Windows 10"),
        ("10 seconds", "10 minutes"),
        ("16.181", "16181"),
        ("$49", "49%"),
        ("-40", "40"),
        ("in 2019", "March 4, 2019"),
        ("March 4, 2019", "March 5, 2019"),
        ("9am", "9pm"),
        ("415-555-0100", "915-555-0100"),
        ("+1 415 555 0100", "+1 915 555 0100"),
        ("ORD-4821", "INV-4821"),
    ],
)
def test_other_values_do_not(source, claim):
    assert not bears_out(source, claim)


@pytest.mark.parametrize(
    ("stretch", "low", "high", "other"),
    [
        ("500-1000 mg", "500 mg", "1000 mg", "500 g"),
        ("five to ten days", "5 days", "10 days", "5 weeks"),
        ("2 to 3 million", "2 million", "3 million", "2 billion"),
        ("$1.5-2 billion", "$1,500 million", "$2 billion", "$1.5 million"),
        ("9-11 am", "9 am", "11 am", "10 am"),
        ("March 3-5, 2024", "3 March 2024", "2024-03-05", "April 5"),
        ("3 to 5 March", "March 3", "March 5", "May 3"),
    ],
)
def test_each_end_of_a_range_has_what_is_said_only_once(stretch, low, high, other):
    assert [bears_out(stretch, claim) for claim in (low, high, other)] == [True, True, False]


@pytest.mark.parametrize(
    "text", ["one of them", "no one knows", "you may go", "Theresa May", "once it is done"]
)
def test_words_that_only_look_like_values_are_none(text):
    assert read_values(text) == []


def test_names_are_equal_across_accents_and_inflections():
    assert canonical("García Márquez") == canonical("GARCIA MARQUEZ")
    assert canonical("Керуак") == canonical("Керуака")
    assert canonical("Frank") != canonical("Frankfurt")


@given(
    st.text("0123456789.,:/-−+() %$€½apmTZ年月日十万May", max_size=40), st.sampled_from(["en", "de", "zh"])
)
def test_any_text_is_read_in_order_and_apart(text, language):
    edges = [edge for value in read_values(text, language) for edge in (value.start, value.end)]
    assert edges == sorted(edges)
    assert all(0 <= edge <= len(text) for edge in edges)


ONES = "one two three four five six seven eight nine".split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
UNITS = [
    ("{}mg", "{} mg", "{} milligrams"),
    ("{} km", "{} kilometres", "{}-kilometer"),
    ("{}%", "{} percent", "{} per cent"),
    ("${}", "{} dollars", "USD {}"),
    ("{} minutes", "{} min", "{}-minute"),
    ("{} moons", "{} small moons"),
]
DAY_FORMATS = ["{0:%Y-%m-%d}", "{0:%B} {0.day}, {0.year}", "{0.day} {0:%b %Y}", "{0.day} of {0:%B %Y}"]


@st.composite
def quantities(draw, amount, unit):
    form = draw(st.sampled_from(unit))
    spellings = [str(amount), f"{amount:,}", f"{amount}.0"]
    if 20 < amount < 100 and amount % 10 and form.startswith("{} "):
        spellings.append(f"{TENS[amount // 10 - 2]}-{ONES[amount % 10 - 1]}")
    return form.format(draw(st.sampled_from(spellings)))


@given(
    st.integers(2, 99) | st.integers(100, 999) | st.integers(2100, 10**7), st.permutations(UNITS), st.data()
)
def test_a_withheld_quantity_goes_in_any_form_and_another_with_its_digits_stays(amount, units, data):
    first, again, other = (data.draw(quantities(amount, units[at])) for at in (0, 0, 1))
    text = shown(f"It is {{{first}:0.001}}. So it is {again}. The answer is {amount}. Then came {other}.")
    assert text.replace(" small moons", "", 2 * (units[0] is UNITS[-1])) == (
        f"It is {U}. So it is {U}. The answer is {U}. Then came {other}."
    )


@given(
    st.builds(date, st.integers(1100, 2099), st.integers(1, 12), st.integers(1, 12)),
    st.lists(st.sampled_from(DAY_FORMATS), min_size=3, max_size=3),
)
def test_a_withheld_date_goes_in_any_form_and_another_with_its_digits_stays(day, forms):
    assume(day.day != day.month)
    first, again = (form.format(day) for form in forms[:2])
    other = forms[2].format(date(day.year, day.day, day.month))
    text = shown(f"It was on {{{first}:0.001}}. So it was {again}. Then came {other}.")
    assert text == f"It was on {U}. So it was {U}. Then came {other}."
