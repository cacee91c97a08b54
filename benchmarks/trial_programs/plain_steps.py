"""A small language model that prints plain lines, and evaluates and saves every 250 steps."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
options = parser.parse_args()

layer = nn.TransformerEncoderLayer(128, nhead=4, dim_feedforward=512, batch_first=True)
model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, num_layers=3), nn.Linear(128, 256))
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4)


def loss_of_a_batch():
    text = torch.randint(256, (12, 65))
    return nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())


for step in range(1, options.steps + 1):
    loss = loss_of_a_batch()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 20 == 0:
        print(f"step {step}/{options.steps} loss {loss.item():.4f}")
    if step % 250 == 0:
        with torch.no_grad():
            print("validation loss", sum(loss_of_a_batch().item() for _ in range(100)) / 100)
        torch.save(model.state_dict(), "checkpoint.pt")
