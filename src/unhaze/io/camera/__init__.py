"""EXIF, XMP and IPTC, which GDAL does not write where photogrammetry software reads them."""
