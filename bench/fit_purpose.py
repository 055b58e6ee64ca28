"""Fits the weights of `demur.text.purpose` to the model-labelled prompts in bench/purposes."""

import json
from collections import Counter
from pathlib import Path

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from demur.text import purpose

MIN_WEIGHT = 0.15  # the many smaller ones hardly move a score


def main() -> None:
    files = sorted((Path(__file__).parent / "purposes").glob("*.txt"))
    rows = [(file.stem, line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    vectorizer = CountVectorizer(analyzer=purpose.features_of, min_df=2)
    features = vectorizer.fit_transform(prompt for _, prompt in rows)
    labels = [kind == "invention" for kind, _ in rows]
    model = LogisticRegression(C=3, fit_intercept=False, max_iter=1000).fit(features, labels)

    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(model, features, labels, cv=folds, method="decision_function")
    skipped = Counter(
        kind
        for (kind, prompt), score in zip(rows, scores, strict=True)
        if score >= purpose.MIN_SCORE and purpose.could_be_invention(prompt)
    )
    for kind, count in Counter(kind for kind, _ in rows).items():
        print(f"{kind}: {skipped[kind]} of {count} skipped in cross-validation")

    weights = zip(vectorizer.get_feature_names_out(), model.coef_[0].round(2).tolist(), strict=True)
    kept = {name: weight for name, weight in weights if abs(weight) >= MIN_WEIGHT}
    text = json.dumps(kept, ensure_ascii=False, indent=0)
    Path(purpose.__file__).with_suffix(".json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
