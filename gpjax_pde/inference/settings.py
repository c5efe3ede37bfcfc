"""The settings of a fit: the `[inference]` section of a config. Imports no JAX."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gpjax_pde import limits


class Section(BaseModel):
    """A table of settings that refuses unknown keys and converts no types."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Settings(Section):
    """How to fit a model. docs/config.md describes each key."""

    method: Literal["nuts", "hmc", "map", "mle"] = "nuts"
    solver: Literal["auto", "dense", "reduced"] = "auto"
    device: Literal["auto", "cpu", "gpu"] = "auto"
    seed: int = Field(default=0, ge=0)
    chains: int = Field(default=4, ge=1, le=limits.CHAINS)
    draws: int = Field(default=1000, ge=10)
    warmup: int = Field(default=200, ge=20)
    target_acceptance: float = Field(default=0.85, gt=0, lt=1)
    surrogate: bool = True
    starts: int = Field(default=8, ge=1, le=limits.STARTS)
    iterations: int = Field(default=300, ge=1)

    @property
    def samples(self) -> bool:
        """Whether the method draws from the posterior, rather than finding one point."""
        return self.method in ("nuts", "hmc")

    @property
    def transitions(self) -> int:
        """How many all the chains make, with their warm-up."""
        return self.chains * (self.warmup + self.draws) * self.samples

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        if self.transitions > limits.TRANSITIONS:
            raise ValueError(
                f"chains x (warmup + draws) is {self.transitions:,}, and the limit is "
                f"{limits.TRANSITIONS:,}; lower one of them"
            )
        return self


class GeneSettings(Settings):
    """Longer chains and shorter steps, for the curved ridge along which all decays shift."""

    draws: int = Field(default=2000, ge=10)
    warmup: int = Field(default=400, ge=20)
    target_acceptance: float = Field(default=0.9, gt=0, lt=1)
    surrogate: bool = False
    basis: int = Field(default=16, ge=1, le=180)
