"""The limits of a value, wherever it comes from: logs, feedback files, posts or requests."""

MAX_ID_CHARACTERS = 1_000
MAX_CELL_CHARACTERS = 200_000
MAX_LIST_VALUES = 2_000
MAX_SLATE_ITEMS = 2_000
MAX_OUTCOME = 1e30  # training is in float32
MAX_LEVELS = 20  # of a graded task

# A slate's context is stored with each of its items. This bounds the product, for a post and for
# all that posts add to one slate.
MAX_CONTEXT_CHARACTERS = 16_000_000
