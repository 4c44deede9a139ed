"""The processes that train a model, and the client that steers them."""

from typing import TYPE_CHECKING

from sfbd.lazy import lazy_names

if TYPE_CHECKING:
    from sfbd_services.admin.client import AdminClient
    from sfbd_services.local.training import train

__all__ = ["AdminClient", "train"]

__getattr__ = lazy_names(
    AdminClient="sfbd_services.admin.client", train="sfbd_services.local.training"
)
