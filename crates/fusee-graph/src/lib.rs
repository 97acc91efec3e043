//! Internal to Fusee: the graph of tensor operations.
