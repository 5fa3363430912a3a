"""Studer et al. (2019): ImageNet pre-training for historical documents."""
