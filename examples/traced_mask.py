"""Export a small attention layer twice with torch. The first export loses its attention mask to tracing.

make torch && python examples/traced_mask.py
"""

import warnings

import torch

NAMES = ["input_ids", "attention_mask"]


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.query = torch.nn.Embedding(100, 16), torch.nn.Linear(16, 16)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(input_ids)
        scores = self.query(hidden) @ hidden.transpose(1, 2) / 4
        if not attention_mask.all():  # Tracing keeps only the side that its one input takes.
            scores = scores.masked_fill(attention_mask[:, None] == 0, -1e4)
        return scores.softmax(-1) @ hidden * attention_mask[..., None]


def export(model: Encoder, inputs: tuple[torch.Tensor, ...], path: str) -> None:
    axes = {name: {0: "batch", 1: "tokens"} for name in [*NAMES, "hidden"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, inputs, path, input_names=NAMES, output_names=["hidden"], dynamic_axes=axes, dynamo=False
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    model, ids = Encoder(), torch.randint(100, (2, 8))
    export(model, (ids, torch.ones_like(ids)), "encoder.onnx")
    export(model, (ids, torch.ones_like(ids).tril(6)), "mended.onnx")
