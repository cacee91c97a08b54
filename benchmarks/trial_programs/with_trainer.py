"""A small BERT in Hugging Face's Trainer, which evaluates and saves after each epoch."""

import argparse

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def sentences(count):
    return [{"input_ids": torch.randint(8000, (64,)), "labels": number % 2} for number in range(count)]


parser = argparse.ArgumentParser()
parser.add_argument("--num_train_epochs", type=int, required=True)
options = parser.parse_args()

config = BertConfig(vocab_size=8000, hidden_size=192, num_hidden_layers=4, num_attention_heads=4, intermediate_size=768)
arguments = TrainingArguments(
    output_dir="checkpoints",
    num_train_epochs=options.num_train_epochs,
    per_device_train_batch_size=16,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=1,
    logging_steps=50,
    report_to="none",
)
model = BertForSequenceClassification(config)
Trainer(model, arguments, train_dataset=sentences(8000), eval_dataset=sentences(1000)).train()
