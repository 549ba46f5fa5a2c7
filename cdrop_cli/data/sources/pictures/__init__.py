"""Finding and decoding the image files of a folder."""
