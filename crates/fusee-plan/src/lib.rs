//! Internal to Fusee: from a graph to steps over buffers.
