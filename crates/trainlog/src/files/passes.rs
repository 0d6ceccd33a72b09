//! Counting on through the epochs, in a file whose step starts again with each.

#[derive(Clone, Copy, Default)]
pub(super) struct Passes {
    /// The run and the epoch of the current pass.
    current: Option<(u64, u64)>,
    lowest: u64,
    highest: u64,
    /// The steps before the current pass.
    offset: u64,
    /// The same for the epoch before, in which a slower rank may still be.
    last_offset: u64,
}

impl Passes {
    /// The position of a row's `step`. `run` tells folds apart.
    pub(super) fn position(&mut self, run: u64, epoch: u64, step: u64) -> u64 {
        let begun = Self { current: Some((run, epoch)), lowest: step, highest: step, offset: 0, last_offset: 0 };
        match self.current.filter(|&(known, _)| known == run).map(|(_, epoch)| epoch) {
            Some(current) if epoch == current => self.highest = self.highest.max(step),
            Some(current) if epoch == current.saturating_sub(1) => return self.last_offset.saturating_add(step),
            Some(current) if epoch > current => {
                let offset = self.offset.saturating_add(self.length_if_restarted_at(step));
                *self = Self { offset, last_offset: self.offset, ..begun };
            }
            _ => *self = begun,
        }
        self.offset.saturating_add(step)
    }

    /// The steps of the pass, or 0 if `step` goes on with it.
    fn length_if_restarted_at(&self, step: u64) -> u64 {
        // A file with one row in each epoch has the same step each time.
        if step < self.highest || (step == self.highest && step == self.lowest) {
            self.highest.saturating_add(u64::from(step == 0 && self.highest > 0))
        } else {
            0
        }
    }
}
