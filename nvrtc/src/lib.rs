//! CUDA C to PTX through NVRTC, with a disk cache.
