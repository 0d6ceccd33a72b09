//! The ways to hide secrets in the value of a job key. Each key's declaration names one of them.

use std::collections::BTreeMap;

use super::{HIDDEN, Redact, Redactor};
use crate::spec::{Input, Table, Track, environment, without_login};

/// For a value without free text. Also for paths, since `get` and `verify` go by them.
pub(crate) fn as_is<T>(_: &mut T, _: &Redactor) {}

pub(crate) fn text(text: &mut Option<String>, redactor: &Redactor) {
    texts(text.as_mut_slice(), redactor);
}

/// For texts that are independent of each other.
pub(crate) fn texts(texts: &mut [String], redactor: &Redactor) {
    for text in texts {
        text.redact(redactor);
    }
}

/// For the arguments of a command, where one may announce that the next is a secret.
pub(crate) fn arguments(arguments: &mut Vec<String>, redactor: &Redactor) {
    arguments.redact(redactor);
}

pub(crate) fn url(url: &mut Option<String>, redactor: &Redactor) {
    *url = url.as_deref().map(without_login);
    text(url, redactor);
}

/// For a table in which a name may announce that its value is a secret.
pub(crate) fn named_values(table: &mut Table, redactor: &Redactor) {
    table.redact(redactor);
}

pub(crate) fn patterns(patterns: &mut Table, redactor: &Redactor) {
    for pattern in patterns.values_mut() {
        pattern.redact(redactor);
    }
}

pub(crate) fn input_globs(inputs: &mut BTreeMap<String, Input>, redactor: &Redactor) {
    for input in inputs.values_mut() {
        input.glob.redact(redactor);
    }
}

/// The URL stays, because the server reports to it. A login in it is refused at the submit.
pub(crate) fn tracker_options(tracks: &mut [Track], redactor: &Redactor) {
    for (option, value) in tracks.iter_mut().flat_map(|track| &mut track.options) {
        if option != "url" {
            value.redact(redactor);
        }
    }
}

pub(crate) fn parameters(params: &mut Table, redactor: &Redactor) {
    for (name, value) in params {
        *value = redactor.hide_param(name, value).into_owned();
    }
}

pub(crate) fn parameter_lists(lists: &mut BTreeMap<String, Vec<String>>, redactor: &Redactor) {
    for (name, values) in lists {
        for value in values {
            *value = redactor.hide_param(name, value).into_owned();
        }
    }
}

/// Only the values of variables that are known to hold no secret are shown.
pub(crate) fn variables(variables: &mut Table, redactor: &Redactor) {
    if redactor.is_for_others {
        variables.clear();
    }
    for (name, value) in variables {
        if environment::is_non_secret(name) {
            value.redact(redactor);
        } else {
            HIDDEN.clone_into(value);
        }
    }
}
