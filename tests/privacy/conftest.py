from quality.conftest import clothes

__all__ = ["clothes"]
