//! The filter's single steps as kernels, for callers that run their own loop.

pub mod contributions;
pub mod limited;
pub mod predict;
pub mod unscented_parts;
pub mod update;
