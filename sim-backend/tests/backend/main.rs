//! The simulator and the wrappers, driven by plain backend calls. Each bug stands beside a correct twin.

mod collectives;
mod faults;
mod graphs;
mod kernels;
mod library;
mod lifetimes;
mod programs;
mod races;
mod rig;
mod schedules;
mod settings;
mod sharing;
mod touches;
mod traces;
mod unset;
mod variables;
mod waiting;
