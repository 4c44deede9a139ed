"""Every setting of a run. `sfbd.training.resolve` fills in those whose default depends on the job.

The docstring of each field is its entry in docs/settings.md.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from sfbd.config.gamma import parse_gamma
from sfbd.errors import SfbdError

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Natural = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Levels = Annotated[int, Field(ge=1, le=2000)]
Multipliers = Annotated[tuple[Annotated[int, Field(ge=1, le=16)], ...], Field(max_length=8)]
SolverName = Literal["heun", "heun-slope", "euler", "multistep", "multistep-sde", "sde"]
Method = Literal["online", "sfbd", "ambient", "consistency", "clean"]
Symmetry = Literal["none", "mirror", "turns"]

DELTA = 1e-7
"""It is the same for every run, since one that followed the number of people would tell it."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def check(self) -> None:
        """Raise ValueError if the section's settings do not agree."""

    @model_validator(mode="after")
    def _checked(self, info: ValidationInfo) -> Self:
        if not (info.context or {}).get("partial"):
            self.check()
        return self


class Network(Section):
    kind: Literal["spectral", "plain", "ddpm++", "ncsn++", "diffusers"] = "spectral"
    """The kind of network. `spectral` is ours, which corrects a Wiener filter."""
    width: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 32
    """Channels at the finest level."""
    multipliers: Multipliers = (1,)
    """Each level's channels, as multiples of the width."""
    blocks: tuple[Annotated[int, Field(ge=1, le=32)], ...] = (1,)
    """Residual blocks at each level."""
    attention: bool = False
    """Whether the coarsest level of `spectral` or `plain` has attention."""
    patch: Annotated[int, Field(ge=1, le=16)] = 1
    """The side of the squares of pixels that `spectral` and `plain` work on."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each block's features that training drops."""
    diffusers: dict[str, Any] | None = None
    """The configuration of a network from `--init`."""

    def check(self) -> None:
        if not self.blocks or len(self.blocks) != len(self.multipliers):
            raise ValueError("multipliers and blocks need one entry each for every level")


class Scale(Section):
    """What the preconditioning assumes of clean pixels."""

    mean: float = 0.0
    """The mean of clean pixels."""
    sigma_data: Positive = 0.5
    """The standard deviation of clean pixels."""

    @property
    def contrast(self) -> float:
        """Levels of noise are stated for EDM's σ_data of 0.5, and shrink with fainter data."""
        return min(1.0, 2 * self.sigma_data)

    @property
    def detail(self) -> float:
        """Below this level of noise the layout is given, and only fine detail is left to decide."""
        return self.contrast / 4


class Solver(Section):
    solver: SolverName = "heun"
    """How to go from one noise level to the next."""
    levels: Levels = 4
    """Noise levels on the way down. Heun takes two evaluations a level, and the others one."""
    sigma_min: Positive = 0.02
    """The lowest noise level, at which it ends."""
    rho: Annotated[float, Field(ge=1, le=100)] = 7.0
    """Levels are evenly spaced in σ to the power 1/ρ."""
    tilt: Share = 0.7
    """For `heun`: lower it if images look grainy. 0 averages predictions, and 1 slopes."""
    boost: Annotated[float, Field(gt=0, le=4)] = 1.0
    """Multiplies the network's corrections. More is sharper, and then grainy."""


class Sampler(Solver):
    solver: SolverName = "multistep-sde"
    """How to go from one noise level to the next."""
    levels: Levels = 18
    """Noise levels on the way down. Heun takes two evaluations a level, and the others one."""
    sigma_min: Positive = 0.03
    """The lowest noise level, at which it ends."""
    sigma_max: Positive = 60.0
    """The highest noise level, at which it starts."""
    guidance: Annotated[float, Field(ge=0, le=100)] = 1.5
    """How firmly a sample keeps to its class. 1 is no guidance."""
    guidance_sigma: Annotated[float, Field(ge=0)] = 0.0
    """Guidance applies above this level, where shapes are decided."""
    quick: bool = False
    """For `spectral`: start from the data's spectrum, and guide with no second pass."""


class Training(Section):
    steps: Count = 1
    """All optimiser steps, with pretraining."""
    seconds: Positive | None = None
    """`--time`: the time to which the steps and the network are fitted, unless steps are given."""
    pretrain_steps: Natural = 0
    """Steps of pretraining, before the cache is first filled."""
    pretrain: Literal["ambient", "clean"] = "ambient"
    """Whether pretraining uses the noisy images too, or the clean ones alone."""
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 32
    """Images in each step, over all GPUs."""
    micro_batch: Count = 64
    """Images that one device works on at once. Lower it if memory runs out."""
    optimizer: Literal["muon", "adam", "radam"] = "muon"
    """`muon` moves the hidden weights, and leaves the rest to Adam."""
    learning_rate: Positive = 4e-3
    """The learning rate of Adam or RAdam."""
    muon_learning_rate: Positive = 2e-2
    """The learning rate of Muon."""
    weight_decay: Share = 0.1
    """Decay of the weights that Muon moves, as a share of its learning rate."""
    warmup_steps: Natural = 30
    """Steps over which the learning rate rises."""
    cooldown: Share = 0.8
    """The last share of the run, over which the learning rate falls to zero."""
    ema_images: Positive = 500_000
    """The half-life, in images, of the running average of weights that becomes the model."""
    ema_ramp: Positive = 0.04
    """That half-life is at most this share of the images seen so far."""
    log_sigma_mean: Annotated[float, Field(ge=-10, le=10)] = -0.7
    """The mean of ln σ in training."""
    log_sigma_std: Annotated[float, Field(gt=0, le=5)] = 1.3
    """The standard deviation of ln σ in training."""
    saturate: bool = True
    """Whether a prediction may overshoot black or white at no cost."""
    augment: Share = 0.0
    """The probability of each of EDM's augmentations."""
    symmetry: Symmetry = "none"
    """Whether training images are mirrored, or also turned, at random."""
    jitter: Share = 0.0
    """The share of a clean image's uses in which it is varied, so that it is not memorised."""
    clean_uses: Count = 600
    """The most uses of a clean image in each orientation. Lower it if samples copy them."""
    label_dropout: Share = 0.1
    """The share of images trained on without their class, which guidance needs."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The network's arithmetic. `auto` is the fastest that the device has."""
    compile: Literal["auto", "off", "on", "graphs"] = "auto"
    """On a GPU, `graphs` uses CUDA graphs and `on` compiles too. `auto` compiles long runs."""


class Flow(Section):
    gamma: Rate | Literal["auto"] = "auto"
    """γ, the share of the cache that each round renews. With `auto`, KID steers it."""
    gamma_initial: Rate = 0.01
    """γ₀, where adaptive γ starts."""
    gamma_ceiling: Rate = 0.02
    """Γ, the most that adaptive γ reaches."""
    gamma_memory: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """ρ, the weight of earlier evaluations in adaptive γ. More makes γ change more slowly."""
    round_steps: Count = 20
    """Training steps in each round: the paper's m."""
    clean_weight: Share = 0.0
    """α, the clean images' share at every noise level, as far as their budget allows."""
    ambient: bool = True
    """Whether training still uses the noisy images once there is a cache. The paper's does not."""
    pacing: Literal["exact", "async"] = "exact"
    """`exact` waits for the denoisers, so that a run repeats. `async` takes what has arrived."""
    lag: Annotated[int, Field(ge=0, le=8)] = 1
    """Under `exact`, the rounds between asking for samples and using them."""
    task_size: Count = 128
    """Images in a denoiser's task."""
    weight_reuse_steps: Natural = 100
    """Under `async`, how old a denoiser's weights may be, or more on a slow link."""
    retry_seconds: Positive = 10.0
    """After this, an unanswered task is offered to another worker too."""
    stall_seconds: Positive = 60.0
    """Under `async`, training waits once no sample has come for this long."""

    @field_validator("gamma", mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        try:
            return parse_gamma(str(value)) or "auto"
        except SfbdError as error:
            raise ValueError(str(error)) from None

    def check(self) -> None:
        if self.gamma_initial > self.gamma_ceiling:
            raise ValueError(
                f"gamma_initial, {self.gamma_initial}, is above gamma_ceiling, {self.gamma_ceiling}"
            )


class EvalSettings(Section):
    every: Natural = 0
    """Steps between evaluations. 0 is none."""
    samples: Annotated[int, Field(ge=2, le=10_000)] = 128
    """Images generated for each evaluation."""
    extractor: Literal["auto", "inception", "resnet18", "random"] = "auto"
    """The features for KID. `auto` is `inception` on a GPU and `random` on a CPU."""
    weights: str | None = None
    """A file of the extractor's weights, in place of a download."""


class Privacy(Section):
    unseen: Natural = 0
    """How many people are kept out of training, for the membership test."""
    limit: Annotated[float, Field(ge=0.5, le=1)] = 0.6
    """The membership AUC above which a run fails. 1 lifts this limit and each person's budget."""
    epsilon: Annotated[float, Field(ge=0.05, le=20)] | None = None
    """`--epsilon`: the ε of differential privacy for each person, in place of that test."""
    delta: Annotated[float, Field(ge=1e-10, le=1e-3)] | None = None
    """`--delta`: its δ, by default 1e-7, which suits up to a million people."""
    stand_ins: Annotated[int, Field(ge=100, le=1_000_000)] | None = None
    """The images that are drawn for such a run to train on: 20,000, or fewer large ones."""


class Checkpoints(Section):
    every_seconds: Positive = 60.0
    """The time between checkpoints."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many of the newest checkpoints are kept."""
    retry_seconds: Annotated[float, Field(ge=0)] = 120.0
    """How long a run that is ending tries to save, as on a full disk."""


class Config(Section):
    preset: str
    """The preset that the other settings change."""
    method: Method = "online"
    """The training method. `online` is Online SFBD."""
    seed: Natural = 0
    """The random seed of the first weights and the batches."""
    init: str | None = None
    """A model to start from."""
    conditional: bool = True
    """Whether to use the dataset's classes."""
    network: Network = Network()
    scale: Scale = Scale()
    train: Training = Training()
    flow: Flow = Flow()
    denoise: Solver = Solver()
    sample: Sampler = Sampler()
    eval: EvalSettings = EvalSettings()
    privacy: Privacy = Privacy()
    checkpoint: Checkpoints = Checkpoints()

    @property
    def has_cache(self) -> bool:
        return self.method in ("online", "sfbd")

    def check(self) -> None:
        train = self.train
        if self.method == "sfbd" and (self.flow.gamma, self.flow.lag) != (1, 0):
            raise ValueError(
                "--method sfbd refreshes the whole cache at once: its γ is 1 and its lag 0"
            )
        if self.method == "consistency" and self.denoise.levels < 2:
            raise ValueError("--method consistency follows a path: denoise.levels is at least 2")
        if train.jitter and self.network.kind != "spectral":
            raise ValueError("only the network `spectral` can be told of train.jitter: set it to 0")
        if self.sample.quick and self.network.kind != "spectral":
            raise ValueError("sample.quick is only for the network `spectral`")
        if self.has_cache and train.pretrain_steps > train.steps:
            raise ValueError(
                f"--steps counts pretraining too: {train.steps} is fewer than the "
                f"{train.pretrain_steps} of --pretrain-steps, so give more --steps"
            )
