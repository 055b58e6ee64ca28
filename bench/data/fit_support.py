"""Writes models/support/weights.json: python -m bench.data.fit_support RAGTRUTH_FOLDER BEGIN_TRAIN_TSV

It prints figures out of fold, by which the features and the threshold were chosen.
"""

import asyncio
import json
import random
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from bench.data.support_sets import DOCUMENTS, Labelled, begin, ragtruth, trial_replies, written_claims
from demur.calibration.ranking import auroc
from demur.config.settings import Settings
from demur.core.files import shipped_folder
from demur.engines.cache import cached_engines
from demur.guard.guard import Guard
from demur.policy.decision import weakest_of
from demur.policy.policy import MARKER
from demur.signals.comparison import Comparer, Comparison
from demur.signals.support import (
    SUPPORT_THRESHOLD,
    SupportWeights,
    Tree,
    is_short_answer,
    item_features,
    judged,
)
from demur.text.claims import Claim
from demur.text.index import StatementIndex
from demur.text.languages import root_of
from demur.text.lexicon import is_everyday
from demur.text.passages import Sources
from demur.text.question import read_question
from demur.text.reader import ReplyReader
from demur.text.statements import Passage
from demur.text.terms import content_root, opposites_of
from demur.text.value_reader import read_values

FOLDS = 4
# More of one of these can only speak against a claim, or only for it.
AGAINST = """unknown novelty new new_share new_nouns new_rare new_run new_pairs reversed clash false_keys
    null_keys missing_values missing_names rival_lead holder_gap wording worst_wording style new_so_far
    asked_name_missing asked_lead asked_clash asked_reversed mean_novelty last_novelty
    asked_nouns_missing rival_fit covered_lead both_lead word_lead word_lag name_lead
    name_missed other_names echo_missing echo_apart echo_pairs"""
FOR = """closest three_closest like_closest fit covered is_topic asked_known asked_beside neighbours
    is_worked_out"""
SET_WEIGHTS = {"begin": 0.3, "claims": 3.0, "trial": 1.5}
RIGHT_WEIGHT = 3  # in the last two, which were written to have far more faults than real replies do
SWAPPED_WEIGHT = 0.5  # of its set's


Example = tuple[dict[str, float], bool, float]  # with whether it is right, and its weight


@dataclass
class Sentence:
    set: str
    reply: Labelled
    claim: Claim
    comparison: Comparison
    is_right: bool

    @property
    def weight(self) -> float:
        is_rare = self.is_right and self.set in ("claims", "trial")
        return SET_WEIGHTS.get(self.set, 1) * (RIGHT_WEIGHT if is_rare else 1)

    @property
    def fold(self) -> int:
        return zlib.crc32(self.reply.group.encode()) % FOLDS


def sentences_of(name: str, replies: Iterable[Labelled]) -> Iterator[Sentence]:
    group, index = None, StatementIndex([])
    for reply in replies:
        passages = [Passage(text, document=at) for at, text in enumerate(reply.passages)]
        if reply.group != group:
            group, index = reply.group, StatementIndex(passages)
        comparer = Comparer(index, Sources(passages, reply.question))
        reader = ReplyReader(read_question(reply.messages, guesses_purpose=False), MARKER)
        claims = [
            each
            for each in reader.feed(reply.reply, "", (), flush=True).claims
            if each.is_prose and each.words
        ]
        # A label of a whole reply says nothing of its later sentences.
        for claim in claims[:1] if name == "trial" else claims:
            if (comparison := comparer.compare(claim)) and claim.spans:
                is_wrong = reply.is_wrong_in(claim.fragment.start, claim.fragment.end)
                yield Sentence(name, reply, claim, comparison, not is_wrong)


def swapped(replies: Iterable[Labelled], share: float) -> Iterator[Labelled]:
    """Right replies in which one value has been swapped for another of its kind from the passages."""
    draw = random.Random(0)
    for reply in (each for each in replies if not each.wrong and draw.random() < share):
        source, own = "\n".join(reply.passages), read_values(reply.reply)
        stated, said = read_values(source), {value.readings for value in own}
        pairs = [
            (value, other)
            for value in own
            for other in stated
            if (value.kind, value.unit) == (other.kind, other.unit)
            and other.readings not in said
            and (value.unit or len(value.readings[0]) == len(other.readings[0]) > 2)
        ]
        for value, other in draw.sample(pairs, min(2, len(pairs))):
            text = reply.reply[: value.start] + source[other.start : other.end] + reply.reply[value.end :]
            yield replace(
                reply,
                reply=text,
                wrong=[(value.start, value.start + other.end - other.start)],
                kind="swapped",
            )


def false_premises(replies: Sequence[Labelled]) -> Iterator[Labelled]:
    """Right answers in which a word of the question is changed, both there and where the reply repeats it."""
    draw = random.Random(0)
    words = sorted({word for each in replies for word in re.findall(r"\b[A-Za-z]{5,}\b", each.question)})
    for reply in (each for each in replies if not each.wrong and each.reply.isascii()):
        source = " ".join(reply.passages)
        shared = [
            word
            for word in re.findall(r"(?<= )[A-Za-z]{4,}\b", reply.question)
            if word in reply.reply and word in source and content_root(word, "en")
        ]
        if not shared:
            continue
        old = draw.choice(shared)
        opposites = [each for each in opposites_of(root_of(old)) if is_everyday(each)]
        pool = re.findall(r"(?<=[a-z] )[A-Za-z]{5,}\b", source) if draw.random() < 0.4 else words
        others = [
            each
            for each in pool
            if each.istitle() == old.istitle() and each not in reply.reply + reply.question
        ]
        changes = [(old, draw.choice(opposites or others))] if opposites or others else []
        verb = re.search(r" (?:is|was|are|were|did|does|can|will) ", reply.reply)
        changes += (
            [(verb[0], f"{verb[0]}not ")]
            if verb and verb[0] in reply.question and draw.random() < 0.25
            else []
        )
        for before, after in changes:
            text, question = reply.reply.replace(before, after, 1), reply.question.replace(before, after, 1)
            yield replace(reply, question=question, reply=text, wrong=[(0, len(text))], kind="premise")


def with_swaps(name: str, replies: Sequence[Labelled]) -> list[Labelled]:
    is_own = name in ("claims", "trial")
    return [*replies, *swapped(replies, 1 if is_own else 0.25), *(false_premises(replies) if is_own else ())]


def root_weights(sentences: Sequence[Sentence]) -> dict[str, float]:
    """Connectives and hedges are often new and harmless, while other new words are not."""
    vectorizer = DictVectorizer()
    columns = vectorizer.fit_transform(
        dict.fromkeys([*each.comparison.style, *(term.root for term, _ in each.comparison.new)], 1)
        | {"": np.log1p(len(each.comparison.new))}
        for each in sentences
    )
    model = LogisticRegression(C=0.15, max_iter=300).fit(columns, [not each.is_right for each in sentences])
    weights = dict(zip(vectorizer.feature_names_, model.coef_[0].round(2).tolist(), strict=True))
    return {root: weight for root, weight in weights.items() if root and abs(weight) >= 0.06}


def fitted(every: Sequence[Sentence]) -> SupportWeights:
    sentences = [each for each in every if each.reply.kind not in ("other", "swapped")]
    # The trees must see the words' weights as they do on new text, and so out of fold.
    folds = {each.fold for each in sentences}
    unseen = {
        fold: SupportWeights([], [], [], root_weights([s for s in sentences if s.fold != fold]))
        for fold in folds
    }
    claims = [(unseen[s.fold].claim_features(s.comparison), s.is_right, s.weight) for s in sentences]
    answers = [
        (features, label, weight * (1 if each.set in ("claims", "trial") else 0.7))
        for each, (features, label, weight) in zip(sentences, claims, strict=True)
        if is_short_answer(each.comparison) and each.set != "begin"
    ]
    claims = [
        example for each, example in zip(sentences, claims, strict=True) if each.reply.kind != "premise"
    ]
    items = [example for each in every for example in item_examples(each)]
    # The project's own claims all answer a question. Later in a reply they would be just as wrong.
    items += [
        (features | {"is_answer": 0, "asked_lead": 0, "asked_beside": 1, "asked_known": 1}, label, weight)
        for each in every
        if each.set in ("claims", "trial") and each.comparison.features["terms"] > 1
        for features, label, weight in item_examples(each)
    ]
    return SupportWeights(
        trees_for(claims, 150),
        trees_for(answers, 100, depth=3),
        trees_for(items, 60),
        root_weights(sentences),
    )


def item_examples(sentence: Sentence) -> Iterator[Example]:
    """A wrong sentence counts only where its fault is known to be another thing's value."""
    reply, start = sentence.reply, sentence.claim.fragment.start
    weight = (
        sentence.weight
        * (1 if sentence.set in SET_WEIGHTS else 0.3)
        * (SWAPPED_WEIGHT if reply.kind == "swapped" else 1)
    )
    items = [item for item in sentence.comparison.items if item.features]
    for item in items:
        is_wrong = reply.is_wrong_in(start + item.words[0].start, start + item.words[-1].end)
        if is_wrong and (
            reply.kind in ("other", "swapped") or (reply.kind.endswith("answerable") and len(items) == 1)
        ):
            yield item_features(item, sentence.comparison), False, weight
        elif sentence.is_right and reply.kind != "swapped":
            yield item_features(item, sentence.comparison), True, weight


def trees_for(examples: Sequence[Example], count: int, depth: int = 4) -> list[Tree]:
    features, labels, weights = zip(*examples, strict=True)
    names = sorted(features[0])
    signs = [-1 if name in AGAINST.split() else int(name in FOR.split()) for name in names]
    model = HistGradientBoostingClassifier(
        max_iter=count,
        max_depth=depth,
        min_samples_leaf=30,
        l2_regularization=10,
        max_features=0.4,
        monotonic_cst=signs,
        early_stopping=False,
        random_state=0,
    ).fit(
        np.array([[own[name] for name in names] for own in features], dtype=float),
        labels,
        sample_weight=weights,
    )
    trees = [tree_of(predictor.nodes, 0, names) for (predictor,) in model._predictors]
    return [round(model._baseline_prediction.item(), 4), *trees]


def tree_of(nodes: Any, at: int, names: Sequence[str]) -> Tree:
    node = nodes[at]
    if node["is_leaf"]:
        return round(float(node["value"]), 4)
    left, right = (tree_of(nodes, node[side], names) for side in ("left", "right"))
    return [names[node["feature_idx"]], round(float(node["num_threshold"]), 4), left, right]


def out_of_fold(sentences: Sequence[Sentence]) -> list[float]:
    weights = [fitted([each for each in sentences if each.fold != fold]) for fold in range(FOLDS)]
    return [weakest_of(judged(each.claim, each.comparison, weights[each.fold]).ratings) for each in sentences]


def describe(sentences: Sequence[Sentence], confidences: Sequence[float], threshold: float) -> None:
    for name in dict.fromkeys(each.set for each in sentences):
        own = [
            (each, p)
            for each, p in zip(sentences, confidences, strict=True)
            if each.set == name and each.reply.kind not in ("swapped", "premise")
        ]
        lowest: dict[int, tuple[float, bool]] = {}
        for each, p in own:
            lowest[id(each.reply)] = min(p, lowest.get(id(each.reply), (1, True))[0]), not each.reply.wrong
        scores, is_right = map(np.array, zip(*lowest.values(), strict=True))
        flagged = scores < threshold
        f1 = 2 * (flagged & ~is_right).sum() / (flagged.sum() + (~is_right).sum())
        kept = np.mean([p >= threshold for each, p in own if each.is_right])
        print(f"{name}: AUROC {auroc(scores, is_right):.3f}, F1 {f1:.2f}, right sentences kept {kept:.1%}")


async def own_replies() -> list[Labelled]:
    settings = Settings()
    async with cached_engines(settings) as engines:
        return await trial_replies(Guard(engines, settings), "documents", DOCUMENTS / "train.jsonl")


def main(ragtruth_folder: Path, begin_train: Path) -> None:
    sets = {
        task: list(ragtruth(ragtruth_folder / f"{task}_train.jsonl"))
        for task in ("qa", "summary", "data2txt")
    }
    sets |= {"begin": list(begin(begin_train)), "claims": list(written_claims(DOCUMENTS / "train.jsonl"))}
    sets["trial"] = asyncio.run(own_replies())
    sentences = [
        each for name, replies in sets.items() for each in sentences_of(name, with_swaps(name, replies))
    ]
    (shipped_folder("models") / "support" / "weights.json").write_text(
        json.dumps(asdict(fitted(sentences)), separators=(",", ":")) + "\n"
    )
    describe(sentences, out_of_fold(sentences), SUPPORT_THRESHOLD)


if __name__ == "__main__":
    typer.run(main)
