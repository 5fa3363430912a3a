"""From pages to training batches: patches, windows, pictures, views and augmentation."""
