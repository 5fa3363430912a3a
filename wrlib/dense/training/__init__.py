"""Train the retriever's two networks. The notebooks `finder` and `dense` call these modules.

- `page_store.py` keeps prepared pages on disk, and `text_lines.py` reads their ground truth from layout files.
- `finder_task.py` trains the finder, on windows to which `clutter.py` adds drawings and stamps.
- `starting_point.py` chooses the first weights of the dense network, and `windows.py` cuts its training windows.
  `network_task.py` trains it, and then fits its whitenings.
"""
