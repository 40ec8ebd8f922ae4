"""What a command runs on: ranks, worker processes, devices, messages and storage."""
