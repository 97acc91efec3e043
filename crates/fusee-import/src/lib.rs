//! Internal to Fusee: readers of programs.
