"""Lightning's Trainer, from the `trainer.*` settings and without its chatter."""

import inspect
import logging
import os
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from hydra.utils import instantiate
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from tabfit.errors import TabfitError, suggestion
from tabfit.terminal import note
from tabfit.training.callbacks import CurveLogger, Curves, Monitors, Progress, TimedCheckpoint
from tabfit.training.module import EnsembleModule
from tabfit.user_code import import_object, user_code

TrainerSettings = Mapping[str, Any]

# Steps happen inside blocks, so the Trainer's limits on steps and batches would have no effect.
PASSED_ON = ("max_time", "profiler", "deterministic", "benchmark", "detect_anomaly")
INTERPRETED = (
    *("accelerator", "devices", "precision", "checkpoint_seconds"),
    *("callbacks", "logger", "gradient_clip_val"),
)
# For the small models that are trained beside the main one.
AUXILIARY: dict[str, Any] = {"accelerator": "cpu", "devices": 1}
# Multiply-adds in one step that it takes to keep a further thread busy.
THREAD_WORK = 2e7
LIGHTNING_LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning")


def check_trainer_settings(settings: TrainerSettings) -> None:
    for key in settings.keys() - {*PASSED_ON, *INTERPRETED}:
        if key in inspect.signature(Trainer).parameters:
            raise TabfitError(
                f"trainer.{key} would have no effect. model.epochs, model.effort and "
                "model.patience set the length of training; the Trainer takes "
                f"{', '.join((*INTERPRETED[-3:], *PASSED_ON))}."
            )
        choices = [f"trainer.{name}" for name in (*INTERPRETED, *PASSED_ON)]
        raise TabfitError(
            f"There is no setting 'trainer.{key}'. {suggestion(f'trainer.{key}', choices)}"
        )
    if str(settings["precision"]) not in ("auto", "32", "32-true", "bf16", "bf16-mixed"):
        raise TabfitError(
            f"trainer.precision must be auto, 32 or bf16, not {settings['precision']!r}."
        )
    devices, clip = settings["devices"], settings.get("gradient_clip_val") or 0
    if devices != 1 and not (isinstance(devices, list) and len(devices) == 1):
        raise TabfitError(
            f"trainer.devices={devices}: one training runs on one device. Several devices serve "
            "a sweep (-m), a stack each."
        )
    if not isinstance(clip, int | float) or clip < 0:
        raise TabfitError(f"trainer.gradient_clip_val must be a positive number, not {clip!r}.")


def has_user_hooks(settings: TrainerSettings) -> bool:
    """Callbacks and loggers see one trial, so a trial with any is not stacked with others."""
    return bool(settings.get("callbacks") or settings.get("logger"))


def accelerator(settings: TrainerSettings) -> str:
    """A GPU is used only where it is asked for by name, as that path is unmeasured."""
    return "cpu" if settings["accelerator"] == "auto" else str(settings["accelerator"])


def compute_dtype(settings: TrainerSettings, tolerates_bfloat16: bool) -> torch.dtype:
    """bfloat16 is several times faster where the hardware has it, and slower elsewhere."""
    if (precision := str(settings["precision"])) != "auto":
        return torch.float32 if precision.startswith("32") else torch.bfloat16
    is_native = accelerator(settings) == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native and tolerates_bfloat16 else torch.float32


def build_trainer(
    settings: TrainerSettings,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    **arguments: Any,
) -> Trainer:
    """With the user's callbacks and loggers beside the given ones."""
    callbacks = [*callbacks, *_built(settings, "callbacks", Callback)]
    loggers = [*_built(settings, "logger", Logger), *loggers]
    try:
        return Trainer(
            accelerator=accelerator(settings),
            devices=1 if accelerator(settings) == "cpu" else settings["devices"],
            callbacks=callbacks,
            logger=loggers or False,
            log_every_n_steps=1,
            num_sanity_val_steps=0,
            inference_mode=False,
            enable_checkpointing=any(isinstance(c, ModelCheckpoint) for c in callbacks),
            enable_model_summary=False,
            enable_progress_bar=any(isinstance(c, ProgressBar) for c in callbacks),
            # Under SLURM or MPI too, this is one process, and no other job's checkpoint is its.
            plugins=[LightningEnvironment()],
            default_root_dir="lightning_logs",
            **{key: settings[key] for key in PASSED_ON if key in settings},
            **arguments,
        )
    except (MisconfigurationException, ValueError) as error:
        raise TabfitError(f"Check trainer.*: {' '.join(str(error).split())}") from None


def _built(settings: TrainerSettings, key: str, base: type) -> list[Any]:
    built = [build_object(config, f"trainer.{key}") for config in settings.get(key) or ()]
    for item in built:
        if not isinstance(item, base):
            raise TabfitError(
                f"trainer.{key}: {type(item).__name__} is no pytorch_lightning {base.__name__}."
            )
    return built


def build_object(config: Mapping[str, Any], setting: str, **arguments: Any) -> Any:
    """Hydra's `instantiate`, for a mapping with a `_target_`."""
    if not isinstance(config, Mapping) or not isinstance(config.get("_target_"), str):
        raise TabfitError(f"{setting} needs a _target_, such as my_file.MyClass.")
    target = import_object(config["_target_"], setting)
    with user_code(f"{setting}: cannot build {config['_target_']}"):
        return instantiate({**config, "_target_": target}, _convert_="all", **arguments)


def run_module(module: EnsembleModule, settings: TrainerSettings, monitors: Monitors) -> Curves:
    """Train it, and leave it on its device. Returns what the user's callbacks logged."""
    callbacks, checkpoint = [Progress(monitors)], monitors.checkpoint
    saving = [TimedCheckpoint(checkpoint, settings["checkpoint_seconds"])] if checkpoint else []
    logger = CurveLogger(lambda: module.position)
    trainer = build_trainer(
        settings,
        [*callbacks, *saving],
        [logger] if has_user_hooks(settings) else [],
        max_epochs=len(module.schedule.check_steps),
        limit_val_batches=int(module.data.val_index.size > 0),
    )
    resumed = checkpoint if checkpoint and checkpoint.exists() else None
    with (
        user_code("trainer.callbacks or trainer.logger failed")
        if has_user_hooks(settings)
        else nullcontext()
    ):
        run_trainer(trainer, module, datamodule=module.data, ckpt_path=resumed)
    module.to(trainer.strategy.root_device)  # Lightning has moved it off the device.
    return logger.curves


def run_trainer(trainer: Trainer, module: Any, **arguments: Any) -> None:
    """`trainer.fit`, where being stopped from outside is no success."""
    try:
        trainer.fit(module, weights_only=True, **arguments)
    except SIGTERMException:
        pass  # It would end the process with status 0.
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning would end the process.
            raise stop.__context__ from None
        raise
    if trainer.received_sigterm:
        note("Training was stopped by SIGTERM.")
        raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def training_conditions(step_work: float) -> Iterator[None]:
    """Quiet and quick while training; the caller's process is left as it was."""
    with ExitStack() as restore, warnings.catch_warnings(), torch.enable_grad():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in map(logging.getLogger, LIGHTNING_LOGGERS):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        restore.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(int(min(threads, max(1, step_work // THREAD_WORK))))
        # Subnormal numbers, which decaying averages reach, make a step several times slower.
        restore.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        # The Trainer sets these for `deterministic` and `benchmark`, and never resets them.
        restore.callback(
            _restore_determinism, torch.get_deterministic_debug_mode(), dict(os.environ)
        )
        restore.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        yield


def _restore_determinism(mode: int, environment: dict[str, str]) -> None:
    if torch.get_deterministic_debug_mode() != mode:
        torch.set_deterministic_debug_mode(mode)
    os.environ.pop(name := "CUBLAS_WORKSPACE_CONFIG", None)
    if name in environment:
        os.environ[name] = environment[name]
