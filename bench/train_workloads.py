"""The training workloads that bench/train.py times. Every system does the same step on random data: clipping, and an
update of fp32 master weights and moments."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Workload:
    model: str
    micro_batch: int
    length: int = 0  # 0 for images
    precision: str = "bf16"
    optimizer: str = "AdamW"
    accumulation: int = 1
    recompute: bool = False
    offload: bool = False
    dropout: float = 0
    device: str = "cuda"

    def __str__(self) -> str:
        usual = Workload(self.model, self.micro_batch, self.length, device=self.device)
        changes = [
            str(value) if isinstance(value, str) else key if value is True else f"{key} {value}"
            for key, value in vars(self).items()
            if value != getattr(usual, key)
        ]
        return ", ".join([self.model, f"{self.micro_batch} x {self.length or 'image'}", *changes])

    def ds_config(self) -> dict[str, Any]:
        offload = {"device": "cpu", "pin_memory": True} if self.offload else {"device": "none"}
        return {
            "train_micro_batch_size_per_gpu": self.micro_batch,
            "gradient_accumulation_steps": self.accumulation,
            "gradient_clipping": 1.0,
            "bf16": {"enabled": self.precision == "bf16"},
            "fp16": {"enabled": self.precision == "fp16", "initial_scale_power": 12},
            "zero_optimization": {"stage": 2, "offload_optimizer": offload},
            "optimizer": {"type": self.optimizer, "params": {"lr": 1e-4}},
            "steps_per_print": 10**9,
        }


MAIN = [
    Workload("gpt2-124m", 64, 1024),
    Workload("gpt2-1.5b", 8, 1024),
    Workload("llama-1b", 8, 2048),
    Workload("bert-large", 32, 512),
    Workload("gpt2-124m", 1, 1024),
]

_BASE = Workload("gpt2-124m", 12, 1000)
WIDE = [
    _BASE,
    replace(_BASE, precision="fp16"),
    replace(_BASE, micro_batch=3, precision="fp32"),
    Workload("gpt2-124m", 1, 8192, "fp32"),
    Workload("bert-base", 16, 384, "fp32", dropout=0.1),
    replace(_BASE, accumulation=4),
    replace(_BASE, recompute=True),
    replace(_BASE, dropout=0.1),
    *(replace(_BASE, optimizer=name) for name in ["Lamb", "Lion", "Adagrad", "SGD", "Muon"]),
    Workload("gpt2-124m", 96, 128),
    Workload("gpt2-124m", 2, 8192),
    Workload("gpt2-355m", 5, 777),
    Workload("bert-base", 48, 200, dropout=0.1),
    Workload("cifar-net", 256),
    Workload("alexnet", 128),
]

CPU = [
    Workload(model, 4, 256, precision, device="cpu")
    for model in ["gpt2-124m", "bert-base"]
    for precision in ["fp32", "bf16"]
]

OFFLOAD = [Workload("llama-3b", 8, 2048, recompute=True, offload=True)]

SUITES = {"main": MAIN, "wide": WIDE, "cpu": CPU, "offload": OFFLOAD}
