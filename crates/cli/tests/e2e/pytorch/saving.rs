//! Trainers that save when they are stopped.
