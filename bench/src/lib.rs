//! Benchmarks of greenroom beside the plain driver and its peers.
