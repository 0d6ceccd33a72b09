//! From selectors to the ids that they name.

use trainyard_model::Selector;
use trainyard_model::access::Caller;
use trainyard_model::spec::FieldErrors;

use super::{EngineView, winner};
use crate::Error;
use crate::engine::JobRange;

/// The most selectors of one request that name a tag or a best job, since each of those may read many rows.
const MAX_LOOKUPS: usize = 64;
/// The tags of one request may be on this many submits, in this many separate ranges of ids.
const MAX_TAGGED_SUBMITS: usize = 100_000;
const MAX_TAGGED_RANGES: usize = 1000;

/// Whose jobs a tag names. People choose their tags without regard to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TagScope {
    /// The caller's, or anyone's if the caller has none. That is the rule for names too.
    OwnFirst,
    /// Only the caller's, also for an admin. This is for the commands that change jobs.
    Own,
    Everyone,
}

impl EngineView<'_> {
    /// Returns the ranges that the selectors name. They may overlap, and ids in them may have no job.
    pub(crate) fn select(self, selectors: &[Selector], caller: &Caller) -> Result<Vec<JobRange>, Error> {
        let selected = self.select_each(selectors, caller, TagScope::OwnFirst)?;
        Ok(selected.into_iter().map(|(_, range)| range).collect())
    }

    /// As [`Self::select`], with the selector that each range comes from.
    pub(crate) fn select_each<'s>(
        self,
        selectors: &'s [Selector],
        caller: &Caller,
        scope: TagScope,
    ) -> Result<Vec<(&'s Selector, JobRange)>, Error> {
        check_lookups(selectors, "jobs")?;
        let mut selected = Vec::new();
        let mut tagged_ranges = 0;
        for selector in selectors {
            match selector {
                Selector::Id(_) | Selector::Range(..) | Selector::Name(_) => {
                    selected.push((selector, self.resolve(selector, &caller.user)?));
                }
                Selector::Best(_) | Selector::BestOf(..) => {
                    let best = winner::best_so_far(self, selector, caller)?;
                    selected.push((selector, (best, best)));
                }
                Selector::Tag(key, value) => {
                    let submits = self.tagged_submits((key, value), &caller.user, scope)?;
                    let is_cut_short = submits.len() > MAX_TAGGED_SUBMITS;
                    let ranges = Selector::covering(submits);
                    tagged_ranges += ranges.len();
                    if is_cut_short || tagged_ranges > MAX_TAGGED_RANGES {
                        let problem =
                            format!("{selector} is on too many submits; `trainyard ls --tag` finds their ids");
                        return Err(FieldErrors::single("jobs", problem).into());
                    }
                    selected.extend(ranges.iter().filter_map(Selector::ends).map(|range| (selector, range)));
                }
            }
        }
        Ok(selected)
    }

    /// Returns the first and the last id of an id, a range or a name. A name is looked for among `user`'s jobs first.
    pub(crate) fn resolve(self, selector: &Selector, user: &str) -> Result<JobRange, Error> {
        self.store.resolve(selector, user)?.ok_or_else(|| no_such_job(selector))
    }

    fn tagged_submits(self, tag: (&str, &str), user: &str, scope: TagScope) -> Result<Vec<JobRange>, Error> {
        let owner = (scope != TagScope::Everyone).then_some(user);
        let mut submits = self.store.tagged_submits(tag, owner, MAX_TAGGED_SUBMITS + 1)?;
        if submits.is_empty() && scope == TagScope::OwnFirst {
            submits = self.store.tagged_submits(tag, None, MAX_TAGGED_SUBMITS + 1)?;
        }
        if submits.is_empty() {
            let whose = if scope == TagScope::Own { "you have" } else { "there is" };
            return Err(Error::NotFound(format!("{whose} no job with the tag {}={}", tag.0, tag.1)));
        }
        Ok(submits)
    }
}

pub(in crate::engine) fn check_lookups<'s>(
    selectors: impl IntoIterator<Item = &'s Selector>,
    field: &str,
) -> Result<(), FieldErrors> {
    let lookups = selectors.into_iter().filter(|selector| selector.is_tag() || selector.contenders().is_some());
    if lookups.count() > MAX_LOOKUPS {
        return Err(FieldErrors::single(field, format!("at most {MAX_LOOKUPS} of best@NAME and tag:K=V at once")));
    }
    Ok(())
}

pub(super) fn no_such_job(selector: &Selector) -> Error {
    Error::NotFound(match selector {
        Selector::Id(id) => format!("there is no job {id}"),
        Selector::Range(first, last) => format!("there is no job from {first} to {last}"),
        Selector::Name(name) => format!("there is no job named {name:?}"),
        Selector::Best(_) | Selector::BestOf(..) | Selector::Tag(..) => {
            format!("{selector} does not go here; give an id, a range or @NAME")
        }
    })
}
