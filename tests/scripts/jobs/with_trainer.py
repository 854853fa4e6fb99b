import torch
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}


def main():
    rows = [{"x": torch.ones(2), "labels": 1.0} for _ in range(16)]
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
    sizes = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 8}
    arguments = TrainingArguments("out", num_train_epochs=3, eval_strategy="epoch", use_cpu=True, **sizes, **quiet)
    trainer = Trainer(Model(2, 1), arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train()  # built


if __name__ == "__main__":
    main()
