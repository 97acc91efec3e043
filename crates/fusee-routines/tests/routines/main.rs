//! Checks each routine against its definition, computed plainly in double precision.

mod conv;
mod dense;
mod fft;
mod linalg;
mod memory;
mod product;
mod sort;
mod support;
