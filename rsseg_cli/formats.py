"""The suffixes by which files are told apart."""

RASTERS = {
    ".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".webp", ".bmp", ".img", ".vrt", ".ntf", ".asc", ".bil", ".bsq",
}  # fmt: skip
VECTORS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".shp": "ESRI Shapefile", ".fgb": "FlatGeobuf"}  # and GDAL's drivers
SIDECARS = {
    ".xml", ".ovr", ".msk", ".aux", ".tfw", ".tifw", ".pgw", ".pngw", ".jgw", ".j2w", ".wld", ".prj", ".hdr", ".rpb",
    ".imd", ".txt", ".json", ".qml", ".cpg", ".dbf", ".shx", ".gpkg", ".csv", ".md", ".lock",
}  # fmt: skip
