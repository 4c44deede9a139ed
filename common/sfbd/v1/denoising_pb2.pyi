from sfbd.v1 import tensor_pb2 as _tensor_pb2
from sfbd.v1 import weights_pb2 as _weights_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DenoiseTask(_message.Message):
    __slots__ = ("id", "weights", "noisy", "sigmas", "labels", "seed")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    NOISY_FIELD_NUMBER: _ClassVar[int]
    SIGMAS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    id: int
    weights: _weights_pb2.VersionRange
    noisy: _tensor_pb2.Images
    sigmas: _containers.RepeatedScalarFieldContainer[float]
    labels: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    def __init__(self, id: _Optional[int] = ..., weights: _Optional[_Union[_weights_pb2.VersionRange, _Mapping]] = ..., noisy: _Optional[_Union[_tensor_pb2.Images, _Mapping]] = ..., sigmas: _Optional[_Iterable[float]] = ..., labels: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ...) -> None: ...

class DenoiseAnswer(_message.Message):
    __slots__ = ("id", "weights_version", "denoised")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    DENOISED_FIELD_NUMBER: _ClassVar[int]
    id: int
    weights_version: int
    denoised: _tensor_pb2.Images
    def __init__(self, id: _Optional[int] = ..., weights_version: _Optional[int] = ..., denoised: _Optional[_Union[_tensor_pb2.Images, _Mapping]] = ...) -> None: ...
