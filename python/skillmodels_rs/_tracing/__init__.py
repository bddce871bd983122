"""Turns a JAX transition function into a tape, where that keeps its meaning."""

from skillmodels_rs._tracing.frozen import Frozen
from skillmodels_rs._tracing.tracer import Fused, Layout, check_output, fuse

__all__ = ["Frozen", "Fused", "Layout", "check_output", "fuse"]
