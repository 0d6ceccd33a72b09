"""Fine-tunes a causal language model on text files with the Hugging Face Trainer.

Needs: pip install torch transformers accelerate
"""

from __future__ import annotations

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

BLOCK = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="files to train on")
    parser.add_argument("--out", required=True, help="folder for the model")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--lr", type=float, default=5e-5)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    text = "\n\n".join(path.read_text(encoding="utf-8") for path in arguments.text)
    tokens = tokenizer(text, verbose=False)["input_ids"]
    blocks = [tokens[at : at + BLOCK] for at in range(0, len(tokens) - BLOCK + 1, BLOCK)]
    if not blocks:
        parser.error(f"the text has fewer than {BLOCK} tokens")

    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(arguments.model),
        args=TrainingArguments(
            output_dir=arguments.out,
            max_steps=arguments.steps,
            learning_rate=arguments.lr,
            per_device_train_batch_size=2,
            logging_steps=5,
            save_strategy="no",
            dataloader_pin_memory=False,
            report_to="none",
        ),
        train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
        data_collator=default_data_collator,
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.save_model()
    print(f"saved the model in {arguments.out}")


if __name__ == "__main__":
    main()
