"""A LoRA fine-tuning of DistilGPT2 by both paths, each beside a plain copy on one process."""

import copy

import peft
import torch
import transformers

import distkit as dk

NAME = "distilbert/distilgpt2"
TEXTS = [
    "Snow fell all night, and by morning the road to the mill had vanished.",
    "Tea is ready.",
    "The ferry leaves at six if the fog lifts.",
    "Hello there",
    "She mended the net and went out again.",
]


def lean(model, batch):
    return model.backward(lambda b: model(**b).loss, dk.split_data(batch))


def whole(model, batch):
    labels = batch["labels"]
    logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
    loss.backward()
    return loss.detach()


def plain(model, batch):
    loss = model(**batch).loss
    loss.backward()
    return loss.detach()


def tuned(model, step, batch, start):
    """The losses and gradients of two steps from the adapters `start`, and the adapters then."""
    model.load_state_dict(start, strict=False)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer, found = torch.optim.SGD(trained, 0.1), []
    for _ in range(2):
        optimizer.zero_grad()
        found += [step(model, batch), [p.grad for p in trained]]
        optimizer.step()
    return found, [p.detach().clone() for p in trained]


def main():
    dk.init(num_shards=3, seed=0)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    batch = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    base = transformers.AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)
    # In eval mode, since dropout's masks are not those of one process.
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    start = copy.deepcopy({name: x for name, x in model.state_dict().items() if "lora" in name})
    expected = tuned(model.eval(), plain, batch, start)
    assert expected[0][2] < expected[0][0]

    parallel = dk.torch.DataParallel(model)
    for step in lean, whole:
        found = tuned(parallel, step, batch, start)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5)

    prompts = batch["input_ids"][:, :2]
    options = {"max_new_tokens": 2, "pad_token_id": tokenizer.eos_token_id}
    options["attention_mask"] = torch.ones_like(prompts)
    written = parallel.collect(model.generate, input_ids=prompts, **options)
    assert torch.equal(torch.cat(written), model.generate(input_ids=prompts, **options))
    print("matches")


if __name__ == "__main__":
    main()
