"""Fits the pair `p` in two processes, each of which writes down what it saw. The argument is Lightning's strategy."""

import sys

import torch
from pytorch_lightning import Callback, Trainer

import router_heads as rh


class Witness(Callback):
    def __init__(self):
        self.rows = {}

    def on_train_batch_start(self, trainer, module, batch, index):
        self.rows.setdefault(trainer.current_epoch, []).extend(batch.rows.tolist())

    def on_fit_end(self, trainer, module):
        seen = {"rows": self.rows, "history": module.fit_record.history, "weights": module.fit_record.best_weights}
        rh.save_run(module, study="ranks")
        torch.save(seen, f"rank{trainer.global_rank}.pt")


if __name__ == "__main__":
    module = rh.GainMSE()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", devices=2, strategy=sys.argv[1], max_epochs=3, callbacks=[Witness()], **quiet)
    trainer.fit(module, datamodule=rh.PairDataModule("p", batch_size=64, seed=0))
    rh.save_run(module, study="script")
