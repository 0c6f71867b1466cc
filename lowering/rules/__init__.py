"""The rules that lower each op to LLVM ops. Each file has those for one group of ops."""
