"""A convolutional network in Keras, with a validation split and a checkpoint after each epoch."""

import argparse
import os

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"
import keras

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, required=True)
options = parser.parse_args()

generator = np.random.default_rng(0)
images = generator.random((30_000, 28, 28, 1), dtype="float32")
labels = generator.integers(10, size=len(images))
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(64, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile(loss="sparse_categorical_crossentropy", optimizer="adam", metrics=["accuracy"])
checkpoint = keras.callbacks.ModelCheckpoint("last.keras")
model.fit(images, labels, batch_size=128, epochs=options.epochs, validation_split=0.1, callbacks=[checkpoint])
