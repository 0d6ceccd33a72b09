//! Showing what the sdk reports: remarks on stderr, and a bar for each transfer.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trainyard_sdk::{Observer, Transfer, TransferKind};

const BAR_TEMPLATE: &str =
    "{wide_msg} {bar:24} {binary_bytes}/{binary_total_bytes}  {binary_bytes_per_sec}  {eta} left";

pub(crate) struct TerminalObserver;

impl Observer for TerminalObserver {
    fn remark(&self, text: &str) {
        super::remark(text);
    }

    fn warning(&self, text: &str) {
        super::warning(text);
    }

    fn begin_transfer(&self, kind: TransferKind, total_bytes: u64) -> Arc<dyn Transfer> {
        let message = match kind {
            TransferKind::Hashing => "hashing",
            TransferKind::Uploading => "uploading",
            TransferKind::CopyingFromS3 => "copying from S3",
            TransferKind::Downloading => "",
        };
        let style = ProgressStyle::with_template(BAR_TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total_bytes).with_style(style).with_finish(ProgressFinish::AndClear);
        Arc::new(TransferBar(bar.with_message(message)))
    }
}

/// The bar is drawn only on a terminal, and leaves nothing there.
struct TransferBar(ProgressBar);

impl Transfer for TransferBar {
    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn restart_at(&self, done: u64) {
        self.0.set_position(done);
    }

    fn begin_file(&self, name: &str) {
        self.0.set_message(super::escape_controls(name));
    }

    fn file_failed(&self, problem: &str) {
        self.0.suspend(|| super::error(problem));
    }
}
