"""The peer of `tabfit predict`: python catboost_predict.py MODEL INPUT OUTPUT"""

import sys

import catboost
import pandas as pd


def prepared(frame: pd.DataFrame) -> pd.DataFrame:
    """Peers get the made-up table's timestamp as tabfit does: as text, to be taken apart."""
    frame = frame.drop(columns="target")
    if "when" not in frame:
        return frame
    when = pd.to_datetime(frame["when"], format="ISO8601")
    parts = {"elapsed": when.astype("int64"), "weekday": when.dt.weekday, "hour": when.dt.hour}
    return frame.drop(columns="when").assign(**parts)


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    """With text marked as categories, which is also what CatBoost predicts from most quickly."""
    features = prepared(frame)
    return features.astype(dict.fromkeys(features.select_dtypes("str").columns, "category"))


if __name__ == "__main__":
    model, frame = catboost.CatBoostRegressor().load_model(sys.argv[1]), pd.read_csv(sys.argv[2])
    frame["prediction"] = model.predict(prepared(frame))
    frame.to_csv(sys.argv[3], index=False)
