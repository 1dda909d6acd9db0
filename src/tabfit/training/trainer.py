"""Lightning's Trainer, on the right device and without its chatter."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from tabfit.errors import TabfitError, suggestion
from tabfit.settings.schema import Settings

# Steps happen inside blocks, so the Trainer's own limits and clipping would have no effect.
PASSED_ON = ("max_time", "profiler", "deterministic", "benchmark", "detect_anomaly")
OWN = ("accelerator", "devices", "precision", "checkpoint_seconds")
# Multiply-adds in a whole training from which a GPU repays its start.
GPU_WORK = 2e10
# Multiply-adds in one step that it takes to keep a further thread busy.
THREAD_WORK = 2e7
LIGHTNING_LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning")


def check_trainer_settings(settings: Mapping[str, Any]) -> None:
    for key in settings.keys() - {*PASSED_ON, *OWN}:
        if key in inspect.signature(Trainer).parameters:
            raise TabfitError(
                f"trainer.{key} would have no effect. model.epochs, model.effort and "
                "model.patience set the length of training; the Trainer takes "
                f"{', '.join(PASSED_ON)}."
            )
        choices = [f"trainer.{name}" for name in (*OWN, *PASSED_ON)]
        raise TabfitError(
            f"There is no setting 'trainer.{key}'. {suggestion(f'trainer.{key}', choices)}"
        )
    if str(settings["precision"]) not in ("auto", "32", "32-true", "bf16", "bf16-mixed"):
        raise TabfitError(
            f"trainer.precision must be auto, 32 or bf16, not {settings['precision']!r}."
        )


def choose_accelerator(settings: Mapping[str, Any], work: float) -> str:
    if settings["accelerator"] != "auto":
        return str(settings["accelerator"])
    return "cuda" if work >= GPU_WORK and torch.cuda.is_available() else "cpu"


def choose_dtype(settings: Settings, accelerator: str) -> torch.dtype:
    """bfloat16 is several times faster where the hardware has it, and slower elsewhere."""
    precision, model = str(settings.trainer["precision"]), settings.model
    if model.kind == "linear" or precision.startswith("32"):
        return torch.float32
    if precision == "auto":
        is_native = torch.cpu._is_avx512_bf16_supported() if accelerator == "cpu" else False
        # A plain MLP may see unscaled values, for which bfloat16 has too few digits.
        return torch.bfloat16 if is_native and model.channels else torch.float32
    return torch.bfloat16


def build_trainer(
    settings: Mapping[str, Any], accelerator: str, callbacks: list[Callback], logger: Logger | None
) -> Trainer:
    devices = settings["devices"]
    if devices != 1 and not (isinstance(devices, list) and len(devices) == 1):
        raise TabfitError(
            f"trainer.devices={devices}: one training runs on one device. Several devices serve "
            "a sweep (-m), a stack each."
        )
    try:
        return Trainer(
            accelerator=accelerator,
            devices=1 if accelerator == "cpu" else devices,
            callbacks=callbacks,
            logger=logger or False,
            max_epochs=1,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            # Under SLURM or MPI too, this is one process on its own.
            plugins=[LightningEnvironment()],
            **{key: settings[key] for key in PASSED_ON if key in settings},
        )
    except (MisconfigurationException, ValueError) as error:
        raise TabfitError(f"Check trainer.*: {' '.join(str(error).split())}") from None


@contextmanager
def training_conditions(step_work: float) -> Iterator[None]:
    """Quiet and quick while training; the caller's process is left as it was."""
    loggers = [logging.getLogger(name) for name in LIGHTNING_LOGGERS]
    levels, threads = [logger.level for logger in loggers], torch.get_num_threads()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    torch.set_num_threads(int(min(threads, max(1, step_work // THREAD_WORK))))
    # Subnormal numbers, which decaying averages reach, make a step several times slower.
    torch.set_flush_denormal(True)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning would end the process.
            raise stop.__context__ from None
        raise
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
