"""Every setting of a run. `sfbd.config.resolve` fills in those whose default depends on the job."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from sfbd.errors import SfbdError
from sfbd.flow.gamma import parse_gamma

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Natural = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Levels = Annotated[int, Field(ge=1, le=2000)]
SolverName = Literal["heun", "heun-slope", "euler", "multistep", "sde"]
Method = Literal["online", "sfbd", "ambient", "consistency", "clean"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Network(Section):
    kind: Literal["compact", "ddpm++", "ncsn++", "diffusers"] = "compact"
    width: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 32
    multipliers: Annotated[tuple[Annotated[int, Field(ge=1, le=16)], ...], Field(max_length=8)] = (
        1,
    )
    blocks: tuple[Annotated[int, Field(ge=1, le=32)], ...] = (1,)
    patch: Annotated[int, Field(ge=1, le=16)] = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    diffusers: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _one_entry_a_level(self) -> Self:
        if not self.blocks or len(self.blocks) != len(self.multipliers):
            raise ValueError("multipliers and blocks need one entry each for every level")
        return self


class Scale(Section):
    """What the preconditioning assumes of clean pixels."""

    mean: float = 0.0
    sigma_data: Positive = 0.5


class Solver(Section):
    solver: SolverName = "heun"
    levels: Levels = 3
    sigma_min: Positive = 0.02
    rho: Annotated[float, Field(ge=1, le=100)] = 7.0


class Sampler(Solver):
    solver: SolverName = "multistep"
    levels: Levels = 10
    sigma_min: Positive = 0.07
    sigma_max: Positive = 60.0


class Training(Section):
    steps: Count = 1
    pretrain_steps: Natural = 0
    pretrain: Literal["ambient", "clean"] = "ambient"
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 64
    micro_batch: Count = 64
    optimizer: Literal["muon", "adam", "radam"] = "muon"
    learning_rate: Positive = 6e-3
    muon_learning_rate: Positive = 3e-2
    warmup_steps: Natural = 30
    cooldown: Share = 0.5
    ema_images: Positive = 500_000
    ema_ramp: Positive = 0.04
    log_sigma_mean: Annotated[float, Field(ge=-10, le=10)] = -0.7
    log_sigma_std: Annotated[float, Field(gt=0, le=5)] = 1.3
    saturate: bool = True
    augment: Share = 0.0
    jitter: Share = 0.0
    label_dropout: Share = 0.1
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: Literal["auto", "off", "on", "graphs"] = "auto"


class Flow(Section):
    gamma: Rate | Literal["auto"] = "auto"
    gamma_initial: Rate = 0.01
    gamma_ceiling: Rate = 0.02
    gamma_memory: Annotated[float, Field(ge=0, lt=1)] = 0.5
    round_steps: Count = 20
    clean_weight: Share = 0.0
    detail_weight: Share = 0.0
    pacing: Literal["exact", "async"] = "exact"
    lag: Annotated[int, Field(ge=0, le=8)] = 1
    task_size: Count = 128
    weight_reuse_steps: Natural = 100
    retry_seconds: Positive = 10.0
    stall_seconds: Positive = 60.0

    @field_validator("gamma", mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        try:
            return parse_gamma(str(value)) or "auto"
        except SfbdError as error:
            raise ValueError(str(error)) from None


class Evaluation(Section):
    every: Natural = 0
    samples: Annotated[int, Field(ge=2, le=10_000)] = 128
    extractor: Literal["auto", "inception", "resnet18", "random"] = "auto"
    weights: str | None = None


class Checkpoints(Section):
    every_seconds: Positive = 60.0
    keep: Annotated[int, Field(ge=2)] = 2
    retry_seconds: Annotated[float, Field(ge=0)] = 120.0


class Config(Section):
    preset: str
    method: Method = "online"
    seed: Natural = 0
    init: str | None = None
    conditional: bool = True
    network: Network = Network()
    scale: Scale = Scale()
    train: Training = Training()
    flow: Flow = Flow()
    denoise: Solver = Solver()
    sample: Sampler = Sampler()
    eval: Evaluation = Evaluation()
    checkpoint: Checkpoints = Checkpoints()

    @property
    def has_cache(self) -> bool:
        return self.method in ("online", "sfbd")
