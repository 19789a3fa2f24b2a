"""The settings of a run. The server sees them, and nothing in them depends on the texts."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from reticent.encrypted import settings
from reticent.errors import InputError

Layers = Literal["last", "all", "none"]
_RATES = {"none": 0.02, "last": 0.02, "all": 0.01}
_WARM_UP = 0.1  # of the steps
_REPORTS = 20


def _safe_rate(fields: dict[str, Any]) -> float:
    """Weights wander by about rate × √(steps / batch), and must not wander out of range."""
    longer = max(1, fields.get("steps", 1) / settings.TRAINING_STEPS)
    noisier = max(1, settings.BATCH / fields.get("batch", 1))
    return round(_RATES[fields.get("layers", "last")] / (longer * noisier) ** 0.5, 5)


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    layers: Layers = "last"  # those with adapters; the head is always trained
    steps: int = Field(settings.TRAINING_STEPS, ge=1, le=100_000)
    batch: int = Field(settings.BATCH, ge=1, le=1024)
    rate: float = Field(default_factory=_safe_rate, gt=0, le=10)
    rank: int = Field(settings.RANK, ge=1, le=16)
    decay: float = Field(settings.DECAY, ge=0, le=1)
    seed: int = Field(0, ge=0)

    @field_validator("batch")
    @classmethod
    def _power_of_two(cls, batch: int) -> int:
        if batch.bit_count() != 1:
            raise ValueError("it must be a power of two")
        return batch

    @classmethod
    def of(cls, **fields: Any) -> Self:
        try:
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            faults = (
                f"--{e['loc'][0]}: {e['msg']}."
                for e in error.errors()
                if "factory" not in e["type"]
            )
            raise InputError(" ".join(faults)) from None

    def rate_at(self, step: int) -> float:
        """Up in a line, then down in a line. Steps count from 0."""
        rising = (step + 1) / max(1, _WARM_UP * self.steps)
        return self.rate * min(1, rising, (self.steps - step) / ((1 - _WARM_UP) * self.steps))

    @property
    def windows(self) -> list[range]:
        """The steps that each point of the loss curve, and each check of the ranges, covers."""
        size = -(-self.steps // _REPORTS)
        return [range(i, min(i + size, self.steps)) for i in range(0, self.steps, size)]
