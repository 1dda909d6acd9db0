"""The `temps_sigmoid` recipe in Hydra, Lightning and MLflow, as tutorials wire them.

python usual_way.py [-m] lr=0.001 seed=0
"""

import time
from dataclasses import dataclass
from pathlib import Path

import hydra
import pandas as pd
import pytorch_lightning as pl
import torch
from hydra.core.config_store import ConfigStore
from pytorch_lightning.loggers import MLFlowLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Config:
    path: str = str(Path(__file__).resolve().parents[1] / "data" / "seattle.csv")
    lr: float = 0.001
    seed: int = 0
    epochs: int = 1000
    accelerator: str = "cpu"
    tracked: bool = True


ConfigStore.instance().store("config", Config)


def load(path: str) -> tuple[Tensor, Tensor]:
    frame = pd.get_dummies(pd.read_csv(path)).astype(float)
    y = frame.pop("actual")
    x = ((frame - frame.mean()) / frame.std(ddof=0)).fillna(0)
    return torch.tensor(x.to_numpy(), dtype=torch.float32), torch.tensor(
        y.to_numpy(), dtype=torch.float32
    )


def network(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 128), nn.Sigmoid(), nn.Linear(128, 1), nn.Flatten(0))


class Module(pl.LightningModule):
    def __init__(self, width: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = network(width)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = nn.functional.mse_loss(self.network(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def train(config: Config) -> tuple[float, float]:
    """The seconds that training took, and the final MSE."""
    torch.manual_seed(config.seed)
    x, y = load(config.path)
    started, module = time.perf_counter(), Module(x.shape[1], config.lr)
    logger = MLFlowLogger("usual", tracking_uri="sqlite:///usual.db") if config.tracked else False
    trainer = pl.Trainer(
        max_epochs=config.epochs,
        accelerator=config.accelerator,
        devices=1,
        logger=logger,
        enable_progress_bar=False,
        enable_checkpointing=False,
    )
    trainer.fit(module, DataLoader(TensorDataset(x, y), batch_size=16))
    return time.perf_counter() - started, nn.functional.mse_loss(module.network(x), y).item()


@hydra.main(config_name="config", version_base="1.3")
def main(config: Config) -> None:
    train(config)


if __name__ == "__main__":
    main()
