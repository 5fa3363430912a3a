"""Plumbing: files, downloads, model files, tables, threads, plug-ins and the device."""
