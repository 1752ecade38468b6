//! Runs the real worker and processors in-process on a broker that injects faults, and compares the committed
//! records and counters with a reference model.

mod cluster;
mod model;
mod scenarios;
mod scripted_broker;
mod simulations;
