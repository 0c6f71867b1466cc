"""What every algorithm shares: its operands, its kernels, and the record and replay of a call."""
