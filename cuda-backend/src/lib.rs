//! The CUDA backend of greenroom.
