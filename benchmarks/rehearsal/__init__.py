"""The default sweep on data of full size, with tiny images and a tiny encoder, on a cluster."""
