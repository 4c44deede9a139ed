"""gRPC settings under which a frozen or vanished peer is noticed within 20 seconds."""

from sfbd.limits import MAX_MESSAGE_BYTES

_BOTH_SIDES: list[tuple[str, int | str]] = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]

CLIENT = [
    *_BOTH_SIDES,
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel then dials at once.
    ("grpc.enable_http_proxy", 0),  # http_proxy in the environment would capture loopback.
]

SERVER = [
    *_BOTH_SIDES,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.so_reuseport", 0),  # A second trainer would silently share the port.
]
