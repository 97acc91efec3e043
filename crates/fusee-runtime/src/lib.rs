//! Internal to Fusee: buffers, events and the plan executor.
