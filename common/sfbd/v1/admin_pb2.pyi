from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PauseRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ResumeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetGammaRequest(_message.Message):
    __slots__ = ("gamma", "adaptive")
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    ADAPTIVE_FIELD_NUMBER: _ClassVar[int]
    gamma: float
    adaptive: bool
    def __init__(self, gamma: _Optional[float] = ..., adaptive: _Optional[bool] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("phase", "ending", "end_reason", "step", "steps", "loss", "images_per_second", "seconds_left", "gamma", "effective_gamma", "adaptive", "kid", "copy_rate", "extractor", "kid_step", "kid_age_seconds", "drift", "drift_step", "stale", "membership", "membership_auc", "membership_error", "membership_step", "held_out_loss", "model_step", "cache_filled", "cache_age_steps", "weight_staleness_steps", "refreshed_samples", "owed_samples", "denoisers", "evaluators", "waiting_for", "this_wait_seconds", "waiting_seconds", "checkpoint_step", "errors", "advice")
    class ErrorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    PHASE_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    END_REASON_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    EFFECTIVE_GAMMA_FIELD_NUMBER: _ClassVar[int]
    ADAPTIVE_FIELD_NUMBER: _ClassVar[int]
    KID_FIELD_NUMBER: _ClassVar[int]
    COPY_RATE_FIELD_NUMBER: _ClassVar[int]
    EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    KID_STEP_FIELD_NUMBER: _ClassVar[int]
    KID_AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DRIFT_FIELD_NUMBER: _ClassVar[int]
    DRIFT_STEP_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_AUC_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_ERROR_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_STEP_FIELD_NUMBER: _ClassVar[int]
    HELD_OUT_LOSS_FIELD_NUMBER: _ClassVar[int]
    MODEL_STEP_FIELD_NUMBER: _ClassVar[int]
    CACHE_FILLED_FIELD_NUMBER: _ClassVar[int]
    CACHE_AGE_STEPS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_STALENESS_STEPS_FIELD_NUMBER: _ClassVar[int]
    REFRESHED_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    OWED_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    DENOISERS_FIELD_NUMBER: _ClassVar[int]
    EVALUATORS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    THIS_WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_STEP_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    phase: str
    ending: str
    end_reason: str
    step: int
    steps: int
    loss: float
    images_per_second: float
    seconds_left: float
    gamma: float
    effective_gamma: float
    adaptive: bool
    kid: float
    copy_rate: float
    extractor: str
    kid_step: int
    kid_age_seconds: float
    drift: float
    drift_step: int
    stale: _containers.RepeatedScalarFieldContainer[str]
    membership: str
    membership_auc: float
    membership_error: float
    membership_step: int
    held_out_loss: float
    model_step: int
    cache_filled: float
    cache_age_steps: float
    weight_staleness_steps: float
    refreshed_samples: int
    owed_samples: int
    denoisers: int
    evaluators: int
    waiting_for: str
    this_wait_seconds: float
    waiting_seconds: float
    checkpoint_step: int
    errors: _containers.ScalarMap[str, int]
    advice: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, phase: _Optional[str] = ..., ending: _Optional[str] = ..., end_reason: _Optional[str] = ..., step: _Optional[int] = ..., steps: _Optional[int] = ..., loss: _Optional[float] = ..., images_per_second: _Optional[float] = ..., seconds_left: _Optional[float] = ..., gamma: _Optional[float] = ..., effective_gamma: _Optional[float] = ..., adaptive: _Optional[bool] = ..., kid: _Optional[float] = ..., copy_rate: _Optional[float] = ..., extractor: _Optional[str] = ..., kid_step: _Optional[int] = ..., kid_age_seconds: _Optional[float] = ..., drift: _Optional[float] = ..., drift_step: _Optional[int] = ..., stale: _Optional[_Iterable[str]] = ..., membership: _Optional[str] = ..., membership_auc: _Optional[float] = ..., membership_error: _Optional[float] = ..., membership_step: _Optional[int] = ..., held_out_loss: _Optional[float] = ..., model_step: _Optional[int] = ..., cache_filled: _Optional[float] = ..., cache_age_steps: _Optional[float] = ..., weight_staleness_steps: _Optional[float] = ..., refreshed_samples: _Optional[int] = ..., owed_samples: _Optional[int] = ..., denoisers: _Optional[int] = ..., evaluators: _Optional[int] = ..., waiting_for: _Optional[str] = ..., this_wait_seconds: _Optional[float] = ..., waiting_seconds: _Optional[float] = ..., checkpoint_step: _Optional[int] = ..., errors: _Optional[_Mapping[str, int]] = ..., advice: _Optional[_Iterable[str]] = ...) -> None: ...
