//! The real driver, on real sockets, over a path and on a clock that the test owns.

mod calls;
mod clock;
mod path;
#[path = "../../../src/seeds.rs"]
mod seeds;
mod timing;
mod weather;
mod world;
