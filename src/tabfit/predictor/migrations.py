"""Bringing a stored model from each format version to the next, with the same predictions."""

import math
from typing import Any

Json = dict[str, Any]

FORMAT_1_TENSORS = {
    "expansion.means": "encoder.target_encoding",
    "weights.gate": "weights.input_scale",
    "weights.hats": "weights.embeddings",
    "embedding.shared_places": "embedding.shared_positions",
}


def _from_format_1(recipe: Json, tensors: Json) -> tuple[Json, Json]:
    renamed = {}
    for key, tensor in tensors.items():
        network, _, name = key.partition(".")
        renamed[f"blend.{network}.{FORMAT_1_TENSORS.get(name, name)}"] = tensor
    recipe["table_schema"]["datetimes"] = recipe["table_schema"].pop("moments")
    kept = ("table_schema", "profiles", "level", "run_id", "run_name")
    spec = {key: recipe[key] for key in kept}
    return spec | {
        "features": _features(recipe["features"]),
        "blends": {"blend": _blend(recipe)},
    }, renamed


def _features(old: Json) -> Json:
    for timed in [*old["calendars"], *filter(None, [old["lags"]])]:
        timed["datetime"] = timed.pop("moment")
    if lags := old["lags"]:
        step, day = lags.pop("step"), 31 if lags.pop("at_month_end") else 1
        timeline = {"step": step, "in_months": lags.pop("in_months"), "day_of_month": day}
        lags |= {"timeline": timeline, "resolution": step}
    trends = {f"{calendar['datetime']}: days" for calendar in old["calendars"]}
    origins = [i["origin"] for i in old["inputs"]] + [v["column"] for v in old["vocabularies"]]
    with_gaps = {column["origin"] for column in old["inputs"] if column["kind"] == "flag"}
    return {
        "steps": [
            {"kind": "numbers", "columns": old["columns"]},
            *([{"kind": "lags", **old["lags"]}] if old["lags"] else []),
            {"kind": "dates", "calendars": old["calendars"]},
            {"kind": "categories", "categories": old["vocabularies"]},
        ],
        "inputs": [column | {"is_trend": column["name"] in trends} for column in old["inputs"]],
        "standardise_one_hot": old["standardise_one_hot"],
        "complete": [origin for origin in dict.fromkeys(origins) if origin not in with_gaps],
    }


def _blend(recipe: Json) -> Json:
    target, parts, share = recipe["target"], recipe["parts"], recipe["linear_share"]
    offset, scale = target["log_offset"], target["spread"]
    # Its correction of a log target's bias also moved the bounds, as another centre does.
    center = target["center"] + math.log(target["scale_up"])
    lowest = recipe["target_range"][0] * scale + center
    was_never_negative = (lowest if offset is None else math.exp(lowest) - offset) >= -1e-6 * scale
    model = parts["main"]["model"]
    parameters = {"huber": ["huber_delta"], "quantile": ["quantile"]}.get(model["loss"], [])
    objective = {name: model[name] for name in parameters} | {
        "kind": model["loss"],
        "log_offset": offset,
        "center": center,
        "scale": scale,
        "raw_range": recipe["target_range"],
        "is_nonnegative": recipe["is_bounded"] and was_never_negative,
    }
    mixed = {"main": {"weight": 1 - share, "reach": 0 if recipe["is_bounded"] else None}}
    if "linear" in parts:
        mixed["linear"] = {"weight": share, "reach": 1}
    if intervals := recipe["intervals"]:
        intervals["architecture"] = _architecture(parts["spread"]) if "spread" in parts else None
    return {
        "objective": objective,
        "parts": {n: part | {"architecture": _architecture(parts[n])} for n, part in mixed.items()},
        "intervals": intervals,
    }


def _architecture(part: Json) -> Json:
    shape = ("kind", "layers", "activation", "residual", "channels", "knots")
    return {k: v for k, v in part["model"].items() if k in shape} | {"members": part["members"]}


# By the version that each starts from.
MIGRATIONS = {1: _from_format_1}
