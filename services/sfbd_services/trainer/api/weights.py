"""The Weights gRPC service."""

from collections.abc import Iterator

import grpc

from sfbd.v1.weights_pb2 import FetchRequest, ModelChunk
from sfbd.v1.weights_pb2_grpc import WeightsServicer
from sfbd_services.rpc.codec import CHUNK_BYTES
from sfbd_services.trainer.api.work import or_failing
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.shared.inbox import Inbox


class WeightsService(WeightsServicer):
    def __init__(self, publisher: Publisher, inbox: Inbox) -> None:
        self._publisher, self._inbox = publisher, inbox

    def Fetch(self, request: FetchRequest, context: grpc.ServicerContext) -> Iterator[ModelChunk]:
        return or_failing(self._chunks(request.version), "sending weights", self._inbox, context)

    def _chunks(self, wanted: int) -> Iterator[ModelChunk]:
        version, config, weights = self._publisher.fetch(wanted)
        yield ModelChunk(version=version, config=config)
        for start in range(0, len(weights), CHUNK_BYTES):
            yield ModelChunk(version=version, weights=bytes(weights[start : start + CHUNK_BYTES]))
