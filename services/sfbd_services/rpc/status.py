"""The status as plain values."""

from typing import Any

from sfbd.v1.admin_pb2 import Status


def status_fields(status: Status) -> dict[str, Any]:
    """Every field by name, with None for a figure that has not been measured."""
    fields = {
        field.name: None
        if field.has_presence and not status.HasField(field.name)
        else getattr(status, field.name)
        for field in Status.DESCRIPTOR.fields
    }
    return fields | {"errors": dict(sorted(status.errors.items())), "advice": list(status.advice)}
