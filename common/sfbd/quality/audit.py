"""The audit, under the name that the manual gives it."""

from sfbd.privacy.audit import audit

__all__ = ["audit"]
