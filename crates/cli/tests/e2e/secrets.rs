//! No secret leaves the queue.
