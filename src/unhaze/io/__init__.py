"""Reading files, products and arrays as scenes, and writing scenes to files."""
