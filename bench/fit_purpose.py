"""Fits the weights of `demur.text.purpose` to the model-labelled prompts in bench/purposes."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from demur.text import purpose

MIN_WEIGHT = 0.15  # the many smaller ones hardly move a score
FOLDS = 5
POSITIVES = {"invention": {"invention"}, "no_facts": {"invention", "small_talk"}}


def fit(rows: Sequence[tuple[str, str]]) -> dict[str, dict[str, float]]:
    vectorizer = CountVectorizer(analyzer=purpose.features_of, min_df=2)
    features = vectorizer.fit_transform(prompt for _, prompt in rows)
    weights = {}
    for target, kinds in POSITIVES.items():
        model = LogisticRegression(C=3, fit_intercept=False, max_iter=1000)
        model.fit(features, [kind in kinds for kind, _ in rows])
        pairs = zip(vectorizer.get_feature_names_out(), model.coef_[0].round(2).tolist(), strict=True)
        weights[target] = {name: weight for name, weight in pairs if abs(weight) >= MIN_WEIGHT}
    return weights


def main() -> None:
    files = sorted((Path(__file__).parent / "purposes").glob("*.txt"))
    rows = [(file.stem, line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    taken: Counter[tuple[str, str]] = Counter()
    for fold in range(FOLDS):
        weights = fit([row for at, row in enumerate(rows) if at % FOLDS != fold])
        taken.update((kind, purpose.purpose_of(prompt, weights)) for kind, prompt in rows[fold::FOLDS])
    for (kind, taken_for), count in sorted(taken.items()):
        print(f"{kind} taken for {taken_for} in cross-validation: {count}")
    text = json.dumps(fit(rows), ensure_ascii=False, separators=(",", ":"))
    Path(purpose.__file__).with_suffix(".json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
