"""Baseline PyTorch implementations of the small networks, used only to compare speed.

The configuration is fp32, characters padded to 32, 300-dimensional embeddings, ``Conv2d``, batch 128, Adam at 1e-3.
"""

from __future__ import annotations

import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SEQUENCE_LENGTH, _EMBEDDING_SIZE, _BATCH_SIZE = 32, 300, 128
#: Training texts and dev evaluations of the baseline DPCNN on THUCNews headlines, until early stopping.
TRAINING_TEXT_COUNT, DEV_EVALUATION_COUNT = 300_000, 24


class DPCNN(nn.Module):
    width = 250

    def __init__(self) -> None:
        super().__init__()
        self.region = nn.Conv2d(1, self.width, (3, _EMBEDDING_SIZE))
        self.shared_convolution = nn.Conv2d(self.width, self.width, (3, 1), padding=(1, 0))

    def forward(self, x: Tensor) -> Tensor:
        x = self.convolve_twice(self.region(x.unsqueeze(1)))
        while x.shape[2] > 2:
            x = F.max_pool2d(F.pad(x, (0, 0, 0, 1)), (3, 1), stride=2)
            x = x + self.convolve_twice(x)
        return x.flatten(1)

    def convolve_twice(self, x: Tensor) -> Tensor:
        return self.shared_convolution(self.shared_convolution(x.relu()).relu())


class TextCNN(nn.Module):
    width = 3 * 256

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Conv2d(1, 256, (kernel_size, _EMBEDDING_SIZE)) for kernel_size in (2, 3, 4))

    def forward(self, x: Tensor) -> Tensor:
        feature_maps = [convolve(x.unsqueeze(1)).relu().squeeze(3) for convolve in self.filters]
        return F.dropout(
            torch.cat([F.max_pool1d(feature_map, feature_map.shape[2]) for feature_map in feature_maps], 1).squeeze(2),
            0.5,
            self.training,
        )


class RCNN(nn.Module):
    width = 2 * 256 + _EMBEDDING_SIZE

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_EMBEDDING_SIZE, 256, bidirectional=True, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool1d(torch.cat([x, self.lstm(x)[0]], 2).relu().transpose(1, 2), _SEQUENCE_LENGTH).squeeze(2)


class BaselineClassifier:
    def __init__(self, name: str, texts: list[str], class_count: int) -> None:
        backbone = {"dpcnn": DPCNN, "textcnn": TextCNN, "rcnn": RCNN}[name]()
        self.character_ids = {character: token_id for token_id, character in enumerate(sorted(set("".join(texts))), 2)}
        self.network = nn.Sequential(
            nn.Embedding(len(self.character_ids) + 2, _EMBEDDING_SIZE), backbone, nn.Linear(backbone.width, class_count)
        )

    def create_batches(self, texts: list[str]) -> tuple[Tensor, ...]:
        rows = [[self.character_ids.get(character, 1) for character in text[:_SEQUENCE_LENGTH]] for text in texts]
        return torch.tensor([row + [0] * (_SEQUENCE_LENGTH - len(row)) for row in rows]).split(_BATCH_SIZE)

    def measure_training_throughput(self, texts: list[str], targets: list[int], steps: int) -> float:
        """Return texts per second over ``steps`` steps, after two warm-up steps."""
        optimizer, step_end_times = torch.optim.Adam(self.network.train().parameters(), 1e-3), []
        row_count = (steps + 2) * _BATCH_SIZE
        for inputs, batch_targets in zip(
            self.create_batches(texts[:row_count]), torch.tensor(targets[:row_count]).split(_BATCH_SIZE), strict=True
        ):
            optimizer.zero_grad()
            F.cross_entropy(self.network(inputs), batch_targets).backward()
            optimizer.step()
            step_end_times.append(time.perf_counter())
        return (len(step_end_times) - 2) * _BATCH_SIZE / (step_end_times[-1] - step_end_times[1])

    @torch.inference_mode()
    def predict(self, texts: list[str]) -> list[int]:
        return torch.cat([self.network.eval()(inputs).argmax(1) for inputs in self.create_batches(texts)]).tolist()
