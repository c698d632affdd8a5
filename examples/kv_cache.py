"""Take GPT-2's output, with its cache of keys and values, to JAX and back, and generate on."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.cache_utils import Cache, CacheLayerMixin

import bridgecore
from bridgecore import convert, framework_of

NAME = "distilbert/distilgpt2"

bridgecore.container(Cache)
bridgecore.container(CacheLayerMixin)


def generate(model, output, steps=12):
    """Return the likeliest next tokens, and the logits after the last."""
    tokens = []
    for _ in range(steps):
        token = output.logits[:, -1:].argmax(-1)
        tokens.append(token.item())
        output = model(token, cache=output.cache)
    return tokens, output.logits


@torch.no_grad()
def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    output = model(**tokenizer("The bridge over the river", return_tensors="pt"))

    there = convert(output, "jax")
    layers = there.cache.layers
    frameworks = {framework_of(x) for layer in layers for x in (layer.keys, layer.values)}
    print(f"{type(there.cache).__name__} of {len(layers)} layers, in {', '.join(frameworks)}")

    tokens, logits = generate(model, convert(there, "torch"))
    expected_tokens, expected_logits = generate(model, output)
    assert tokens == expected_tokens
    assert torch.equal(logits, expected_logits)
    print(f"{tokenizer.decode(tokens)!r}: the tokens and logits are identical.")


if __name__ == "__main__":
    main()
