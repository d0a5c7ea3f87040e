//! The simulator and the wrappers, driven by plain backend calls. Each bug stands beside a correct twin.

mod collectives;
mod faults;
mod graphs;
mod kernels;
mod library;
mod lifetimes;
mod races;
mod rig;
mod schedules;
mod traces;
