from wrlib.search.queries import CHANGED, MISSING, is_same_picture, shows_query, thumbnail  # noqa: F401
