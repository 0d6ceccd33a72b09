//! Warnings about a spec that is valid, but probably not what was meant.

use trainyard_model::spec::{Distribution, Draft, Placeholders, Spec};

use crate::Observer;

pub(super) fn warn(spec: &Spec, observer: &dyn Observer) {
    for (written, meant) in spec.program.argv().iter().flat_map(|text| Placeholders::near_misses(text)) {
        observer.warning(&format!("{written} stays as it is; did you mean {meant}?"));
    }
    warn_of_resuming(spec, observer);
    for name in spec.env.keys().filter(|name| Draft::KEYS.contains(&name.as_str())) {
        observer.warning(&format!("{name} is taken for a variable; in a file, job keys go before any [table]"));
    }
    // In a job without placeholders of its own, other braces are more likely a template of the command's.
    let has_names = spec.sweep.is_given() || !spec.params.is_empty() || !spec.input.is_empty() || !spec.data.is_empty();
    for name in Placeholders::unknown_in(spec).filter(|name| has_names || name == "index") {
        observer.warning(&format!("{{{{{name}}}}} has no value, and stays as it is"));
    }
    for (name, _) in spec.sweep.axes.iter().filter(|(_, values)| values.len() == 1) {
        let advice = "commas separate values, --array takes a range, and --search a distribution";
        observer.warning(&format!("the sweep has only one value of {name}; {advice}"));
    }
    for (name, distribution) in spec.sweep.search.iter() {
        if matches!(distribution, Distribution::Choice(values) if values.len() == 1) {
            observer.warning(&format!("the search has only one value of {name}; write several as choice(1,2,3)"));
        }
    }
}

/// These mistakes would show only at the first resume, which may be days away.
fn warn_of_resuming(spec: &Spec, observer: &dyn Observer) {
    for argument in &spec.resume_arg {
        if argument.starts_with('-') && argument.ends_with(" {{checkpoint}}") {
            observer
                .warning("each resume_arg is one argument, spaces and all; write --resume={{checkpoint}}, or give two");
        } else if argument.contains("{checkpoint}") && !argument.contains("{{checkpoint}}") {
            observer.warning("{checkpoint} stays as it is; did you mean {{checkpoint}}?");
        }
    }
    if spec.preemptible && spec.checkpoint.is_none() && !spec.saves_on_stop {
        observer.warning(
            "without --trainer or --checkpoint, it may be displaced at any moment, and has to resume by itself",
        );
    }
}
