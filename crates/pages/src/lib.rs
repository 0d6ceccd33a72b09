//! The web pages: the API's responses in, HTML out. No I/O.
//!
//! A page is complete as the server sends it, and is made from the data that the API would give the same caller. At each
//! event its script fetches it again, and copies over the parts that are marked `data-live`. So there is one renderer
//! and no JavaScript build. Buttons, charts and the log call the API.

mod assets;
mod compare;
mod components;
mod files;
mod frame;
mod history;
mod job;
mod nodes;
mod overview;
pub mod session;
mod submit;
mod sweep;

pub use assets::{ASSET_CACHING, asset};
pub use compare::{Excerpt, compare};
pub use files::files;
pub use frame::{Frame, notice, sign_in};
pub use history::HistoryQuery;
pub use job::job;
pub use maud::Markup;
pub use nodes::nodes;
pub use overview::{Overview, overview};
pub use submit::submit;
pub use sweep::sweep;
