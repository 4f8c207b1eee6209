"""The GPU back end: scalar code is replayed through Dr.Jit, and runs with a thread for each lane."""
