//! What kinds of figure a format has.

use super::layout::Layout;
use super::role::{LossKind, Phase, Role};

/// What a report says about itself.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the report")]
pub(crate) struct Contents {
    /// The phase of the first result that is marked as an evaluation's.
    pub(crate) evaluation: Option<Phase>,
    /// It has a result that is not marked as an evaluation's.
    pub(crate) has_own_result: bool,
    /// One of those is a loss.
    pub(crate) has_loss: bool,
    /// One of those is a loss that is no mere component.
    pub(crate) has_whole_loss: bool,
    /// A word or a learning rate says that it is the training's.
    pub(crate) says_training: bool,
}

impl Contents {
    pub(super) fn of(layout: &Layout) -> Self {
        let mut contents = Self { says_training: layout.phase == Some(Phase::Train), ..Self::default() };
        let mut has_known_own = false;
        for column in &layout.columns {
            let evaluation = column.phase.filter(|phase| phase.is_evaluation());
            match (column.role, evaluation) {
                (Role::Optimizer, _) => contents.says_training = true,
                (role, _) if !role.is_result() => {}
                (_, Some(_)) => contents.evaluation = contents.evaluation.or(evaluation),
                (role, None) => {
                    contents.has_own_result = true;
                    has_known_own |= role != Role::Other;
                    contents.has_loss |= matches!(role, Role::Loss(_));
                    contents.has_whole_loss |= matches!(role, Role::Loss(kind) if kind <= LossKind::Mean);
                    contents.says_training |= column.phase == Some(Phase::Train);
                }
            }
        }
        // A figure with an unknown name does not make a training's report of an evaluation's.
        contents.has_own_result &= has_known_own || contents.evaluation.is_none();
        if !contents.has_own_result {
            contents.evaluation = contents.evaluation.or(layout.phase.filter(|phase| phase.is_evaluation()));
        }
        contents
    }

    /// The phase of a report that is only about an evaluation.
    pub(crate) fn only_evaluation(self) -> Option<Phase> {
        self.evaluation.filter(|_| !self.has_own_result)
    }
}
