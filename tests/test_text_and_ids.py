import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import dataset, prepared, settings, typed
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy.sparse import random_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

import tabfit
from tabfit import Regressor, TabfitWarning
from tabfit.reading.text import fold
from tabfit.sparse.ngrams import CHARACTER_MARK, CHARACTER_WEIGHT, ngrams, without_term, words
from tabfit.sparse.product import Product
from tabfit.sparse.ridge import solve_ridge
from tabfit.steps import TrainingSample

SCRIPTS = {
    "latin": (" ", "abcdefghij", "oak", "broken"),
    "chinese": ("", "天地玄黄宇宙洪荒日月盈昃辰宿列张", "橡木", "破损"),
    "thai": ("", "กขคงจฉชซญด", "ไม้", "พัง"),
    "arabic": (" ", "ابتثجحخدذر", "بلوط", "مكسور"),
}


def adverts(rows=600, seed=0, script="latin", effect=1.0):
    """One word adds 30 and another takes 20, beside a strong number and a noise of 3."""
    random, (space, letters, good, bad) = np.random.default_rng(seed), SCRIPTS[script]
    filler = list(map("".join, np.random.default_rng(0).choice(list(letters), (150, 3))))
    has, area = random.random((rows, 2)) < 0.3, random.uniform(20, 200, rows)
    notes = [
        space.join(random.permutation([*random.choice(filler, 5), *np.array([good, bad])[row]]))
        for row in has
    ]
    price = 5 * area + effect * has @ [30, -20] + random.normal(0, 3, rows)
    return pd.DataFrame({"area": area, "notes": notes, "price": price})


def fitted(frame, *overrides):
    return Regressor("linear", overrides).fit(frame.drop(columns="price"), frame["price"])


def rmse(model, frame):
    return np.sqrt(np.mean((model.predict(frame) - frame["price"]) ** 2))


def coverage(model, frame):
    lower, upper = model.predict_interval(frame).T
    return frame["price"].between(lower, upper).mean()


@pytest.mark.parametrize("script", SCRIPTS)
def test_text_is_learnt_in_any_script_and_intervals_cover(script):
    model, new = fitted(adverts(script=script)), adverts(seed=1, script=script)
    assert model.predictor_.schema.column("notes").label == "text"
    assert rmse(model, new) < 6  # Without the text, 17.
    assert 0.85 < coverage(model, new) < 0.96


def test_text_that_is_noise_changes_nothing():
    frame = adverts(effect=0)
    model, without = fitted(frame), fitted(frame, "data.drop=[notes]")
    assert model.predictor_.input_names == ["area"]
    assert rmse(model, frame) == pytest.approx(rmse(without, frame), rel=0.01)


def test_a_role_makes_text_of_what_looks_like_an_id():
    frame = adverts().assign(notes=lambda frame: frame["notes"].str.replace(" ", ""))
    assert typed(frame).schema.column("notes").role == "left out"
    assert rmse(fitted(frame, "data.roles={notes:text}"), frame) < 8


@pytest.mark.parametrize("by", ["random", "time"])
def test_a_fold_gets_no_feature_from_its_own_targets_nor_from_later_ones(by):
    frame = adverts().assign(date=pd.date_range("2029-01-01", periods=600))
    data = dataset(frame, f"split.by={by}")
    (step,) = (step for step in data.features.steps if step.kind == "effects")
    table, rows = prepared(frame, f"split.by={by}"), data.train_rows
    sample = TrainingSample(table.table.take(rows), np.ones(len(rows)), table, settings(), rows)
    own_fold = sample.rows.take(np.flatnonzero(sample.fold == 3))

    def feature(sample):
        return next(step.cross_fit(sample)[3].transform(own_fold)).values

    before = feature(sample)
    stored = data.x[data.fold == 3, data.features.cross_fitted[0]]
    assert np.corrcoef(before, stored)[0, 1] > 1 - 1e-6
    unseen = sample.fold >= 3 if by == "time" else sample.fold == 3
    y = sample.rows.values["price"]
    y[unseen] = y[unseen][::-1]
    assert feature(sample) == pytest.approx(before, abs=1e-3)
    y[sample.fold == 2] = y[sample.fold == 2][::-1]
    assert feature(sample) != pytest.approx(before, abs=5e-3)


def test_a_prediction_does_not_depend_on_its_batch_and_blank_text_is_named():
    model, new = fitted(adverts()), adverts(8, seed=1)
    new.loc[:2, "notes"] = ["never seen 😀", "OAK  \n Table", "x" * 100_000]
    alone = [model.predict(new[at : at + 1])[0] for at in range(len(new))]
    assert model.predict(new) == pytest.approx(alone, rel=1e-6)
    blank = new.assign(notes=None)
    with pytest.warns(TabfitWarning, match="'notes' is blank in 8 rows"):
        widths = np.diff(model.predict_interval(blank))
    assert widths.mean() > 2 * np.diff(model.predict_interval(adverts(8))).mean()


def test_the_report_names_the_words_and_the_model_stores_no_rare_one():
    frame = adverts()
    frame.loc[:3, "notes"] += " Zyxwvu Zyxwvus"
    frame.loc[:3, "price"] += 15
    frame["notes"] = frame["notes"].str.replace("oak", "<oak>")
    model = fitted(frame)
    model.save("model")

    page = model.report().html
    changes = dict(re.findall(r'>([^<>\n]+)</td>\s*.*"Rows".*\s*.*"Change">([^<]+)<', page))
    assert "<oak" not in page
    assert (
        sum(float(change.replace("−", "-")) for word, change in changes.items() if "oak" in word)
        > 10
    )
    assert float(changes["broken"].replace("−", "-")) == pytest.approx(-20, abs=5)

    stored = Path("model/tabfit.json").read_text()
    assert "zyx" not in stored.casefold()
    assert "scipy==" in Path("model/requirements.txt").read_text()
    (step,) = (s for s in json.loads(stored)["spec"]["features"]["steps"] if "effects" in s)
    texts = [f" {text.casefold()} " for text in frame["notes"]]
    for term in step["effects"][0]["lookups"][0]["terms"]:
        spelling = term.replace(" ", "").strip()
        assert sum(spelling in text.replace(" ", "") for text in texts) >= 5
    assert rmse(tabfit.load("model"), frame) < 6


def test_new_codes_are_predicted_by_their_prefix():
    random = np.random.default_rng(0)
    group, code = random.normal(0, 10, 40), random.normal(0, 2, 1200)

    def claims(codes):
        price = group[codes % 40] + code[codes] + random.normal(0, 1, len(codes))
        return pd.DataFrame({"code": [f"K{c % 40:02}{c // 40:02}" for c in codes], "price": price})

    model, new = fitted(claims(random.integers(400, size=2400))), claims(np.arange(400, 1200))
    assert rmse(model, new) < 3  # As an average code, 10.
    assert coverage(model, new) > 0.85


def test_a_name_in_the_text_does_not_flatter_the_error_for_new_subjects():
    random, frame = np.random.default_rng(0), adverts(1200)
    names = np.array(list(map("".join, random.choice(list("klmnopqrstu"), (120, 7))))).repeat(10)
    level = random.normal(0, 10, 120).repeat(10)
    frame = frame.assign(
        patient_id=names, notes=frame["notes"] + " " + names, price=frame["price"] + level
    )
    metrics = fitted(frame).metrics_
    assert metrics["val_known_subjects_rmse"] < 0.6 * level.std()
    assert level.std() < metrics["val_new_subjects_rmse"] < 1.4 * level.std()


def test_a_pair_of_ids_is_learnt_and_nothing_is_stored_of_a_rare_level():
    random = np.random.default_rng(0)
    tastes = random.normal(size=(2, 120, 2))
    user, film = random.integers(120, size=(2, 7000))
    price = (tastes[0, user] * tastes[1, film]).sum(1) + random.normal(0, 0.3, 7000)
    frame = pd.DataFrame({"user_id": user, "film_id": film, "price": price})
    frame.loc[:3, "user_id"] = 987654321
    model = fitted(frame[:6000])
    assert rmse(model, frame[6000:]) < 0.5  # Each id alone explains nothing: 1.4.
    assert "987654321" not in model.predictor_.spec.model_dump_json()


def test_a_slope_for_each_id_is_learnt_unless_the_model_is_monotone_in_it():
    random = np.random.default_rng(0)
    shop, size = random.integers(110, size=5000), random.integers(1, 4, 5000)
    price = random.normal(1, 2, 110)[shop] * size + random.normal(0, 0.3, 5000)
    frame = pd.DataFrame({"shop_id": shop, "size": size, "price": price})
    assert rmse(fitted(frame[:4500]), frame[4500:]) < 0.7
    assert rmse(fitted(frame[:4500], "features.id_effects=false"), frame[4500:]) > 1.2
    model = fitted(frame, "model.monotone={size:up}")
    assert (model.predict(frame.assign(size=3)) >= model.predict(frame.assign(size=2))).all()


def test_ridge_equals_scikit_learns():
    random = np.random.default_rng(0)
    x = random_array((200, 50), density=0.1, format="csr", rng=random)
    y, weights = random.normal(5, 1, (200, 1)), random.integers(3, size=(200, 2))
    spelling = random_array((50, 80), density=0.05, format="csr", rng=random)
    for matrix, start in ((x, None), (Product(x, spelling), np.ones((80, 2), np.float32))):
        solved = solve_ridge(matrix, y, weights, 2.0, start)[0]
        for found, weight in zip(solved.T, weights.T, strict=True):
            expected = Ridge(2).fit(matrix.tocsr().toarray(), y[:, 0], weight).coef_
            assert found == pytest.approx(expected, abs=0.02)


def terms_of(texts):
    matrix, terms = ngrams(texts)
    return [
        {terms[at].as_py(): v for at, v in enumerate(row) if v} for row in matrix.tocsr().toarray()
    ]


@hypothesis_settings(max_examples=20)
@given(st.lists(st.text("abé1 ", max_size=20).map(fold), min_size=1, max_size=3))
def test_terms_equal_scikit_learns(texts):
    of_words = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2)).build_analyzer()
    of_characters = CountVectorizer(analyzer="char_wb", ngram_range=(3, 5)).build_analyzer()
    for text, found in zip(texts, terms_of(texts), strict=True):
        marked = (
            CHARACTER_MARK + c for word in set(text.split()) for c in set(of_characters(word))
        )
        halves = (Counter(set(of_words(text))), 1), (Counter(marked), CHARACTER_WEIGHT)
        expected = {t: w * n / half.total() ** 0.5 for half, w in halves for t, n in half.items()}
        assert found == pytest.approx(expected)


@hypothesis_settings(max_examples=15)
@given(st.lists(st.text(max_size=12).map(fold), min_size=1, max_size=3))
def test_any_text_has_terms_of_its_own_and_each_word_can_be_cut_out(texts):
    assert terms_of(["é", *texts])[-1] == terms_of(texts[-1:])[0]
    for word in words(texts[:1]).terms.to_pylist():
        assert without_term(pa.array(texts[:1]), word)[0].as_py() != texts[0]
