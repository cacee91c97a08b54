"""An autoencoder in Lightning, with its sanity check, its validation and its checkpoints."""

import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 64))
        self.decoder = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 784))

    def forward(self, images):
        return nn.functional.mse_loss(self.decoder(self.encoder(images)), images)

    def training_step(self, batch):
        loss = self(batch[0])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self(batch[0]), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


parser = argparse.ArgumentParser()
parser.add_argument("--max-epochs", type=int, required=True)
options = parser.parse_args()

training = DataLoader(TensorDataset(torch.rand(55_000, 784)), batch_size=64, shuffle=True)
validation = DataLoader(TensorDataset(torch.rand(10_000, 784)), batch_size=64)
lightning.Trainer(max_epochs=options.max_epochs).fit(Autoencoder(), training, validation)
