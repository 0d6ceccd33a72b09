//! The stylesheet, scripts and icon. They are compiled into the binary.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

/// An asset can be cached for good, since its address changes with its content.
pub const ASSET_CACHING: &str = "max-age=31536000, immutable";

const STYLE: &str = concat!(include_str!("../assets/uplot/uPlot.min.css"), "\n", include_str!("../assets/style.css"));
const SCRIPT: &str = concat!(
    include_str!("../assets/live.js"),
    include_str!("../assets/charts.js"),
    include_str!("../assets/log.js"),
    include_str!("../assets/compare.js"),
    include_str!("../assets/submit.js"),
);
const ASSETS: [(&str, &str, &str); 4] = [
    ("style.css", "text/css; charset=utf-8", STYLE),
    ("app.js", "text/javascript; charset=utf-8", SCRIPT),
    ("uplot.js", "text/javascript; charset=utf-8", include_str!("../assets/uplot/uPlot.iife.min.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// The media type and the content of an asset.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    ASSETS.into_iter().find(|&(known, ..)| known == name).map(|(_, kind, text)| (kind, text))
}

pub(crate) fn address(name: &str) -> String {
    static VERSION: LazyLock<u64> = LazyLock::new(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(ASSETS));
    format!("/assets/{name}?{:x}", *VERSION)
}
