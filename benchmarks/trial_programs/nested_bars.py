"""A convolutional network in plain PyTorch, with a tqdm bar for the epochs and others inside it."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from tqdm import tqdm

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, required=True)
options = parser.parse_args()

augment = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.ToTensor()])
training = DataLoader(datasets.FakeData(8000, (3, 32, 32), transform=augment), batch_size=64, shuffle=True)
validation = DataLoader(datasets.FakeData(2000, (3, 32, 32), transform=transforms.ToTensor()), batch_size=128)
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(32, 96, 3), nn.BatchNorm2d(96), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(96 * 6 * 6, 10)),
)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

for epoch in tqdm(range(options.epochs), desc="Epochs"):
    model.train()
    for images, labels in tqdm(training, desc="Training", leave=False):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    model.eval()
    correct = 0
    with torch.no_grad():
        for images, labels in tqdm(validation, desc="Validating", leave=False):
            correct += (model(images).argmax(1) == labels).sum().item()
    torch.save({"epoch": epoch, "correct": correct, "weights": model.state_dict()}, "last.pt")
