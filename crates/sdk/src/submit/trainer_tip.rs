//! Telling a job that has a time limit, and could not resume, which `trainer` would let it.

use trainyard_model::spec::Spec;
use trainyard_recipe::read_text;

use super::origin;
use crate::Connection;

pub(super) fn remark(connection: &Connection, spec: &Spec) {
    if spec.time_limit.is_none() || spec.checkpoint.is_some() {
        return;
    }
    let folder = origin::local_folder(spec);
    let read = |script: &String| {
        // A pipe or a device would never end.
        read_text(&Some(folder.as_ref()?.join(script)).filter(|path| path.is_file())?).ok()
    };
    let script = spec.program.scripts().iter().find_map(read).unwrap_or_default();
    let text = format!("{}\n{script}", spec.program.words().join(" "));
    if let Some(trainer) = connection.home.trainers().recognize(&text) {
        let requeue = if spec.requeue == 0 { " --requeue N" } else { "" };
        connection.observer.remark(&format!(
            "this looks like {}; with --trainer {}{requeue} it would go on from its checkpoint after its time limit",
            trainer.description, trainer.name
        ));
    }
}
