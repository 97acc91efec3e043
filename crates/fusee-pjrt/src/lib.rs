//! The PJRT plugin of Fusee.
