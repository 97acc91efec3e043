"""The programs that are measured. Each module is one group of them."""
