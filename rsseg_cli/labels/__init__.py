"""The class table; raster, colour and vector labels; pairing files."""
