"""What an entry of a config's `[parameters]` may hold. Imports no JAX."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from gpjax_pde.inference.settings import Section

Positive = Annotated[float, Field(gt=0)]


class LogNormalPrior(Section):
    prior: Literal["lognormal"] = "lognormal"
    median: Positive
    sigma: Positive

    def to_signed(self) -> SinhNormalPrior:
        """Return the symmetric prior that has this one's upper tail."""
        return SinhNormalPrior(scale=2 * self.median, sigma=self.sigma)


class SinhNormalPrior(Section):
    prior: Literal["sinh_normal"] = "sinh_normal"
    scale: Positive
    sigma: Positive

    def to_positive(self) -> LogNormalPrior:
        """Invert `LogNormalPrior.to_signed`."""
        return LogNormalPrior(median=self.scale / 2, sigma=self.sigma)


class PooledPrior(Section):
    prior: Literal["pooled"] = "pooled"
    median: Positive
    sigma: Positive
    common: Positive
    freedom: Positive | None = None


class NormalPrior(Section):
    prior: Literal["normal"] = "normal"
    mean: float
    sigma: Positive


class HalfNormalPrior(Section):
    prior: Literal["half_normal"] = "half_normal"
    sigma: Positive


class GammaPrior(Section):
    prior: Literal["gamma"] = "gamma"
    shape: Positive
    rate: Positive


class InverseGammaPrior(Section):
    prior: Literal["inverse_gamma"] = "inverse_gamma"
    shape: Positive
    scale: Positive


class UniformPrior(Section):
    prior: Literal["uniform"] = "uniform"
    low: float
    high: float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be less than `high`")
        return self


PRIORS: dict[str, type[Section]] = {
    kind.model_fields["prior"].default: kind
    for kind in (
        LogNormalPrior,
        SinhNormalPrior,
        PooledPrior,
        NormalPrior,
        HalfNormalPrior,
        GammaPrior,
        InverseGammaPrior,
        UniformPrior,
    )
}


def _kind_of(entry: Any) -> str:
    if isinstance(entry, dict | Section):
        return str(dict(entry).get("prior", ""))
    return "number"


Parameter = Annotated[
    Annotated[float, Tag("number")]
    | Annotated[LogNormalPrior, Tag("lognormal")]
    | Annotated[SinhNormalPrior, Tag("sinh_normal")]
    | Annotated[PooledPrior, Tag("pooled")]
    | Annotated[NormalPrior, Tag("normal")]
    | Annotated[HalfNormalPrior, Tag("half_normal")]
    | Annotated[GammaPrior, Tag("gamma")]
    | Annotated[InverseGammaPrior, Tag("inverse_gamma")]
    | Annotated[UniformPrior, Tag("uniform")],
    Discriminator(_kind_of),
]
