//! The names of Unix users, and above all of the one that the server runs as.

use std::sync::LazyLock;

use nix::unistd::{Uid, User};

/// The name is looked up once, since that may ask a directory server.
pub(crate) static OWN_USER: LazyLock<String> =
    LazyLock::new(|| user_name(Uid::effective()).unwrap_or_else(|| Uid::effective().to_string()));

pub(crate) fn user_name(uid: Uid) -> Option<String> {
    Some(User::from_uid(uid).ok()??.name)
}
