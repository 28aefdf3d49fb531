"""A Lightning job with its default progress bar, which is Rich's where that is installed."""

import argparse

import lightning
import tiny
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = tiny.Model()

    def training_step(self, batch):
        loss = self.model(batch)
        self.log("train_loss", loss, prog_bar=True)
        self.last_loss = loss.item()
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.model(batch), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch_size", type=int, required=True)
    parser.add_argument("--accumulate_grad_batches", type=int, default=1)
    parser.add_argument("--resume")
    args = parser.parse_args()
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=2,
        accumulate_grad_batches=args.accumulate_grad_batches,
        log_every_n_steps=2,
        logger=TensorBoardLogger("."),
    )
    module = Module()
    loaders = DataLoader(tiny.rows(80), args.batch_size), DataLoader(tiny.rows(24), args.batch_size)
    trainer.fit(module, *loaders, ckpt_path=args.resume)
    if trainer.is_global_zero:
        tiny.write_truth(trainer.global_step, module.last_loss)


if __name__ == "__main__":
    main()
