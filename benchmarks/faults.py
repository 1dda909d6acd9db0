"""Kill stages and sweeps at random moments, and fill the disk during a save (Linux, as root).

After each, the last model must predict, finished runs must load, and the command must complete.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from common import ENVIRONMENT, mixed_table, project, save, timed

import tabfit
from tabfit.settings.params import write_params
from tabfit.tracking.runs import FINISHED_WITH_MODEL
from tabfit.tracking.store import Store

KILLS = {"config": 5, "prepare": 8, "featurize": 8, "train": 12, "evaluate": 9, "sweep": 8}


def check(finished: set[str]) -> None:
    assert len(tabfit.load("results/model").predict("data/table.csv")) == 400
    for path in Path().glob("[rw][eo]*/**/[!.]*.json"):
        if not any(part.startswith(".") for part in path.parts):
            json.loads(path.read_bytes())
    with suppress(FileNotFoundError):
        assert Path("results/report.html").read_text().rstrip().endswith("</html>")
    store = Store()
    now = {run.info.run_id for run in store.runs(*FINISHED_WITH_MODEL)}
    assert finished <= now and not list(store.runs("attributes.status = 'RUNNING'"))
    for run_id in now - finished:
        tabfit.load(run_id)
    finished |= now


def kills(finished: set[str]) -> dict[str, int]:
    landed: Counter[str] = Counter()
    for name, count in KILLS.items():
        for attempt in range(count + 1):
            command = ["tabfit", "stage", name]
            if name == "sweep":
                command = ["tabfit", "train", "-m", f"seed=range({4 * attempt},{4 * attempt + 4})"]
            if attempt == 0:
                seconds = timed(*command, cwd=Path.cwd()).seconds
                continue
            with subprocess.Popen(
                command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, start_new_session=True
            ) as process:
                time.sleep(random.uniform(0.5, 0.97) * seconds)  # The first half is imports.
                os.killpg(process.pid, signal.SIGKILL)
            landed[name] += process.returncode == -signal.SIGKILL
            check(finished)
            seconds = min(seconds, timed(*command, cwd=Path.cwd()).seconds)
    return dict(landed)


def full_disk(finished: set[str]) -> list[str]:
    """With less and less room left, so that each write in turn is the one that fails."""
    messages = []
    for room in (900_000, 450_000, 100_000, 0):
        Path("filler").write_bytes(bytes(max(0, shutil.disk_usage(".").free - room)))
        result = subprocess.run(
            ["tabfit", "stage", "train"], env=ENVIRONMENT, capture_output=True, text=True
        )
        Path("filler").unlink()
        assert result.returncode and "Traceback" not in result.stderr, result.stderr
        messages.append(result.stderr.strip()[:70])
        check(finished)
    timed("dvc", "repro", cwd=Path.cwd())
    return messages


def main() -> None:
    random.seed(0)
    with TemporaryDirectory() as name:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=250m", "tmpfs", name], check=True)
        try:
            with chdir(project(Path(name, "project"), mixed_table(Path(name, "table.csv"), 400))):
                write_params(Path("params.yaml"), Path("params.yaml"), {"model.effort": 0.3})
                timed("dvc", "repro", cwd=Path.cwd())
                check(finished := set())
                results = {"full_disk": full_disk(finished), "kills": kills(finished)}
                timed("dvc", "repro", cwd=Path.cwd())
        finally:
            subprocess.run(["umount", "--lazy", name], check=True)
    save("faults", results)


if __name__ == "__main__":
    main()
