"""Decoding, resampling and cropping images."""
