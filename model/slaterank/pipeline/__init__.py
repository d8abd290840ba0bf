"""One thin function for each DVC stage: it reads files of earlier stages, and writes its own.

Start at `stages`.
"""
