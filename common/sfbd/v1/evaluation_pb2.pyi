from sfbd.v1 import tensor_pb2 as _tensor_pb2
from sfbd.v1 import weights_pb2 as _weights_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EvaluateTask(_message.Message):
    __slots__ = ("id", "weights", "samples", "extractor")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    id: int
    weights: _weights_pb2.VersionRange
    samples: int
    extractor: str
    def __init__(self, id: _Optional[int] = ..., weights: _Optional[_Union[_weights_pb2.VersionRange, _Mapping]] = ..., samples: _Optional[int] = ..., extractor: _Optional[str] = ...) -> None: ...

class EvaluateAnswer(_message.Message):
    __slots__ = ("id", "weights_version", "extractor", "kid", "copy_rate", "preview", "preview_labels")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    KID_FIELD_NUMBER: _ClassVar[int]
    COPY_RATE_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_LABELS_FIELD_NUMBER: _ClassVar[int]
    id: int
    weights_version: int
    extractor: str
    kid: float
    copy_rate: float
    preview: _tensor_pb2.Images
    preview_labels: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., weights_version: _Optional[int] = ..., extractor: _Optional[str] = ..., kid: _Optional[float] = ..., copy_rate: _Optional[float] = ..., preview: _Optional[_Union[_tensor_pb2.Images, _Mapping]] = ..., preview_labels: _Optional[_Iterable[int]] = ...) -> None: ...

class ReferencesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReferenceChunk(_message.Message):
    __slots__ = ("images",)
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    images: _tensor_pb2.Images
    def __init__(self, images: _Optional[_Union[_tensor_pb2.Images, _Mapping]] = ...) -> None: ...
