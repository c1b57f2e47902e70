"""Lightning, where a validation metric is logged only on the ranks that have it.

python lightning_metric.py
"""

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

RARE = 2


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(32, 3)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        inputs, labels = batch
        return nn.functional.cross_entropy(self.layer(inputs), labels)

    def validation_step(self, batch: list[Tensor]) -> None:
        inputs, labels = batch
        scores, labels = self.layer(inputs).cpu(), labels.cpu()
        self.log("val_loss", nn.functional.cross_entropy(scores, labels).item(), sync_dist=True)
        rare = labels == RARE
        if rare.any():  # The bug: only some ranks' shards have the rare class.
            recall = (scores[rare].argmax(1) == RARE).float().mean().item()
            self.log("val_rare_recall", recall, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loader() -> DataLoader:
    labels = torch.arange(64) % 2
    labels[:2] = RARE
    return DataLoader(TensorDataset(torch.randn(64, 32), labels), batch_size=8)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="gpu",
        devices=4,
        # Tensors go through NCCL. Python objects, such as the log's path, stay on the CPU.
        strategy=DDPStrategy(process_group_backend="cpu:gloo,cuda:nccl"),
        max_epochs=2,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(), loader(), loader())
