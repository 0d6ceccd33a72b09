//! The way back from the engine's thread to the client that waits for an answer.

use tokio::sync::oneshot;

use crate::Error;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) fn respond<T>(reply: Reply<T>, answer: Result<T, Error>) {
    // The sending fails only if the client has gone, and then nobody needs the answer.
    let _ = reply.send(answer);
}
