//! A Lightning and Hydra sweep with default folders.
