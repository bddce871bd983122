"""A fast square-root Kalman filter for skillmodels."""

from skillmodels_rs._info import info
from skillmodels_rs._linear import linear_predict
from skillmodels_rs._native import VERSION as __version__
from skillmodels_rs._unscented import unscented_predict

__all__ = ["__version__", "info", "linear_predict", "unscented_predict"]
