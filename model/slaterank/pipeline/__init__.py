"""One thin function per DVC stage, the experiments, and project scaffolding."""
