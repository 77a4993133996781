"""busbw: run nccl-tests across a GPU cluster, and name the part that is slow."""
