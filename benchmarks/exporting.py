"""How near ONNX Runtime comes to tabfit's own outputs, with default settings.

python benchmarks/exporting.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from common import save
from tables import Task, tasks

from tabfit import Regressor
from tabfit.onnx_export.model import to_onnx
from tabfit.reading.frames import Frame
from tabfit.settings.schema import ReadingSettings

TRAINING_ROWS, TEST_ROWS, TOLERANCE = 3000, 1000, 1e-4


def measure(task: Task) -> dict[str, float]:
    (train, test), target = task.split("random"), task.about["target"]
    train, test = train[:TRAINING_ROWS], test[:TEST_ROWS]
    predictor = Regressor().fit(train.drop(columns=target), train[target]).predictor_
    content = to_onnx(predictor).SerializeToString()
    # The parser turns dates and times into the numbers that the graph takes.
    numbers = next(predictor.pending_batches(Frame(test), ReadingSettings()))().rows.values
    feed = {
        name: numbers[name] if name in numbers else test[name].fillna("").map(str).to_numpy(object)
        for name in predictor.input_names
    }
    found = np.column_stack(onnxruntime.InferenceSession(content).run(None, feed))
    expected = predictor.predict_frame(test).to_numpy()
    errors = np.abs(found - expected)
    beyond = errors > TOLERANCE * np.abs(expected)
    return {
        "megabytes": len(content) / 1e6,
        "outputs": errors.size,
        "beyond_tolerance": int(beyond.sum()),
        "largest_beyond_over_std": errors[beyond].max(initial=0) / train[target].std(),
        "largest_over_std": errors.max() / train[target].std(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    listed = (task for suite in ("random", "future") for task in tasks(Path(sys.argv[1]), suite))
    save("exporting", {name: measure(task) for name, task in {t.name: t for t in listed}.items()})
