"""Discovery, reading and packing of data sets, for training and evaluation."""
