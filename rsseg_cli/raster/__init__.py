"""Grids, band roles and scaling, reading a scene, writing safely. Only this package opens rasters."""
