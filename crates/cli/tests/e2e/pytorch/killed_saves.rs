//! A Trainer that is killed in the middle of a save.
