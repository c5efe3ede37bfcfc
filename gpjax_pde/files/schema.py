"""What a config may hold. docs/config.md describes each key. Imports no JAX."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gpjax_pde import limits
from gpjax_pde.equations.parsing import Parser
from gpjax_pde.equations.system import System, parse_system
from gpjax_pde.equations.tree import Node
from gpjax_pde.errors import suggest
from gpjax_pde.files.entries import Parameter, Positive
from gpjax_pde.inference.settings import GeneSettings, Section, Settings

_SOLVING_JITTER = 1e-11
_GRIDS = {1: 200, 2: 50, 3: 16, 4: 9}


def _ascending(pair: list[float]) -> list[float]:
    if pair[0] >= pair[1]:
        raise ValueError("give the lower end first, and the higher one second")
    return pair


Interval = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_ascending)]


class ModelSection(Section):
    kind: Literal["reaction_diffusion", "transcription", "equations"]


class TranscriptionSection(ModelSection):
    response: Literal["linear", "michaelis_menten"] = "linear"
    start: float | None = None
    initial_activity: float | None = None


class ConstraintSection(Section):
    equation: str
    at: dict[str, float] = Field(default_factory=dict)


class EquationsSection(ModelSection):
    axes: list[str] = Field(min_length=1, max_length=4)
    fields: list[str] = Field(default=["u"], min_length=1)
    kernel: str | dict[str, str] = "rbf"
    outputs: dict[str, str] = Field(default_factory=dict)
    domain: dict[str, Interval] = Field(default_factory=dict)
    constraints: list[ConstraintSection] = Field(default_factory=list)
    collocation: dict[str, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    jitter: float = Field(default=1e-8, ge=1e-12, lt=1)

    def system(self) -> System:
        """Return the parsed equations. Without `outputs`, the fields themselves are the outputs."""
        outputs = self.outputs or {field: field for field in self.fields}
        constraints = [(each.equation, each.at) for each in self.constraints]
        return parse_system(self.axes, self.fields, self.kernel, outputs, constraints)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.system()
        for key in ("domain", "collocation"):
            for axis in set(getattr(self, key)) - set(self.axes):
                raise ValueError(f"{key}: there is no axis {axis!r}. {suggest(axis, self.axes)}")
        for number, constraint in enumerate(self.constraints, start=1):
            for axis, value in constraint.at.items():
                low, high = self.domain.get(axis, (value, value))
                if not low <= value <= high:
                    raise ValueError(
                        f"constraint {number} is at {axis} = {value:g}, outside the domain; move "
                        "it, or widen the domain"
                    )
        return self


class SimulatedNoise(Section):
    noise: Positive = 0.05
    known_noise: bool = True
    sigma_mu: Positive = 0.1
    c: float = 0.0
    seed: int = Field(default=0, ge=0)


class FieldSimulation(SimulatedNoise):
    points: int = Field(default=50, ge=1, le=limits.ROWS // 2)
    layout: Literal["scattered", "grid"] = "scattered"

    def require_grid(self, axes: int) -> None:
        """Refuse a number of points that no grid has."""
        if self.layout == "grid" and round(self.points ** (1 / axes)) ** axes != self.points:
            kind = "a square" if axes == 2 else f"a whole number to the power {axes}"
            raise ValueError(f"on a grid, `points` must be {kind}, such as {7**axes} or {8**axes}")


class Simulation(FieldSimulation):
    x: Interval = Field(default=[0.0, 2 * math.pi])
    t: Interval = Field(default=[0.0, 2 * math.pi])
    D: float = 1.0
    alpha: float = 1.0
    beta: float = 1.0
    delay: float = 0.0

    @model_validator(mode="after")
    def _square(self) -> Self:
        self.require_grid(2)
        return self


class EquationsSimulation(FieldSimulation):
    solution: dict[str, str] = Field(min_length=1)
    truth: dict[str, float] = Field(default_factory=dict)

    def solutions(self, axes: list[str]) -> dict[str, Node]:
        """Return each measured output's true value, as an expression in the axes and `truth`."""
        parsed: dict[str, Node] = {}
        for name, text in self.solution.items():
            try:
                parsed[name] = Parser(axes, (), parsed).expression(text)
                if parsed[name].has("diff", "shift", "response"):
                    raise ValueError("it has an operator; write it out in closed form")
                for unknown in set(parsed[name].names("parameter")) - set(self.truth):
                    raise ValueError(f"{unknown!r} has no value; add it to `truth`")
            except ValueError as error:
                raise ValueError(f"data.simulate.solution.{name}: {error}") from None
        return parsed


class GeneSimulation(SimulatedNoise):
    genes: int = Field(default=5, ge=1)
    decoys: int = Field(default=0, ge=0)
    replicates: int = Field(default=3, ge=1)
    times: int = Field(default=12, ge=2)
    t: Interval = Field(default=[0.0, 12.0])
    lengthscale: Positive = 2.0
    amplitude: Positive = 1.0
    basal: list[float] | None = None
    sensitivity: list[Positive] | None = None
    decay: list[Positive] | None = None
    gamma: list[Positive] | None = None

    @model_validator(mode="after")
    def _one_for_each_gene(self) -> Self:
        if (rows := (self.genes + self.decoys) * self.replicates * self.times) > limits.ROWS:
            raise ValueError(
                f"it makes {rows:,} rows, and the limit is {limits.ROWS:,}; take fewer"
            )
        for name in ("basal", "sensitivity", "decay", "gamma"):
            if (rates := getattr(self, name)) is not None and len(rates) != self.genes:
                raise ValueError(f"`{name}` has {len(rates)} numbers, but `genes` is {self.genes}")
        return self


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'there is no encoding {name!r}; try "cp1252" or "utf-16"') from None
    return name


class TableForm(Section):
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    decimal: Literal[".", ",", None] = None
    sheet: str | None = None
    wide: Literal["outputs", "times", None] = None
    columns: dict[str, str] | None = None
    select: dict[str, Any] | None = None
    ignore: list[str] | None = None


class DataSection[Design: (Simulation, GeneSimulation, EquationsSimulation)](TableForm):
    path: str | None = None
    simulate: Design | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.simulate is None):
            raise ValueError("give either `path` or a [data.simulate] table")
        return self


class EquationsData(DataSection[EquationsSimulation]):
    """The user chooses the axes, so an unused numeric column may be a missing one."""


class NoiseSection(Section):
    kind: Literal["gaussian", "rocke_durbin"] = "gaussian"
    shared: bool = False


class PredictionsSection(Section):
    grid: int = Field(default=50, ge=2)
    draws: int = Field(default=100, ge=1)


class RankSection(Section):
    targets: list[str] = Field(min_length=1)
    plots: int = Field(default=12, ge=1, le=24)


class Config(Section):
    model: ModelSection
    data: DataSection[Simulation]
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    noise: NoiseSection = NoiseSection()
    inference: Settings = Settings()
    predictions: PredictionsSection = PredictionsSection()

    @model_validator(mode="after")
    def _grid_within_the_limit(self) -> Self:
        axes = {"reaction_diffusion": 2, "transcription": 1}.get(self.model.kind)
        if self.predictions.grid ** (axes or len(self.model.axes)) > limits.ROWS:  # type: ignore[attr-defined]
            raise ValueError(f"predictions.grid makes over {limits.ROWS:,} points; lower it")
        return self


class TranscriptionConfig(Config):
    model: TranscriptionSection
    data: DataSection[GeneSimulation]  # type: ignore[assignment]
    inference: GeneSettings = GeneSettings()
    rank: RankSection | None = None


class EquationsConfig(Config):
    model: EquationsSection
    data: EquationsData | None = None  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, raw: Any) -> Any:
        match raw:
            case {"model": {"axes": [*axes]} as model} if isinstance(
                raw.get("predictions", {}), dict
            ):
                jitter = {} if raw.get("data") else {"jitter": _SOLVING_JITTER}
                grid = {"grid": _GRIDS.get(len(axes), 2), **raw.get("predictions", {})}
                return raw | {"model": {**jitter, **model}, "predictions": grid}
        return raw

    @model_validator(mode="after")
    def _complete(self) -> Self:
        model, design = self.model, self.data and self.data.simulate
        missing = ", ".join(axis for axis in model.axes if axis not in model.domain)
        if missing and (design or not self.data):
            raise ValueError(f"with no table, [model.domain] must give every axis; add {missing}")
        system = model.system()
        for name in system.periods:
            if name not in self.parameters and name.partition("[")[0] not in self.parameters:
                raise ValueError(f"parameters.{name} is missing; give it a value or a prior")
        if design:
            design.require_grid(len(model.axes))
            for name in set(design.solutions(model.axes)) - set(outputs := dict(system.outputs)):
                hint = suggest(name, outputs)
                raise ValueError(f"data.simulate.solution: there is no output {name!r}. {hint}")
        return self


CONFIGS: dict[str, type[Config]] = {
    "transcription": TranscriptionConfig,
    "equations": EquationsConfig,
}


def data_path(config: Config) -> str | None:
    """Return the path of a config's table, if it has one."""
    return config.data.path if config.data else None
