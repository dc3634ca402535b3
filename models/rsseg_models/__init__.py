"""Segmentation networks behind a registry."""

from rsseg_models.network import Network
from rsseg_models.registry import create, names

__all__ = ["Network", "create", "names"]
