"""A fit's tables and figures with small counts hidden, as one HTML page or as a folder of files."""
