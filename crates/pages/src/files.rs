//! The part of a job's page that has its files and its manifest.

use std::path::Path;

use maud::{Markup, html};
use trainyard_model::api::Page;
use trainyard_model::artifact::{Artifact, picture_type};
use trainyard_model::manifest::{Manifest, TimedPhase};
use trainyard_model::{Size, count, joined};
use trainyard_phrases::DetailRow;

use crate::components::{empty, facts, link, natural_sort_key, text};

const MAX_LISTED: usize = 100;
const MAX_PICTURES: usize = 24;
const MAX_PICTURE_BYTES: u64 = 20 << 20;

pub fn files(manifest: &Manifest, listed: Result<Page<Artifact>, String>) -> Markup {
    html! {
        section {
            h2 { "Files" }
            @match listed {
                Err(problem) => (empty("Its files cannot be listed now", &html! { (text(&problem)) })),
                Ok(page) if page.items.is_empty() => {
                    (empty("No files", &html! { "What it writes into " code { "{{output_dir}}" } " shows here." }))
                }
                Ok(page) => (list(manifest, page)),
            }
        }
        section {
            h2 {
                "Manifest" small {
                    a href={ "/v1/jobs/" (manifest.job) "/manifest" } download="manifest.json" { "as JSON" }
                }
            }
            div.card { (facts(manifest_details(manifest))) }
        }
    }
}

fn list(Manifest { job, output_dir, .. }: &Manifest, Page { items: mut files, more, .. }: Page<Artifact>) -> Markup {
    files.sort_by_cached_key(|file| (!file.expected, natural_sort_key(&file.path.to_string_lossy())));
    let address =
        |file: &Artifact| link(&format!("/v1/jobs/{job}/artifacts/file"), &[("path", &file.path.to_string_lossy())]);
    let folder = output_dir.as_deref().unwrap_or(Path::new(""));
    let name = |file: &Artifact| text(&file.path.strip_prefix(folder).unwrap_or(&file.path).to_string_lossy());
    // The files are sorted by name, and the name of a sample has its step, so the last pictures are the latest.
    let pictures =
        files.iter().rev().filter(|file| picture_type(&file.path).is_some() && file.size <= MAX_PICTURE_BYTES);
    let unlisted = files.len().saturating_sub(MAX_LISTED) + more.unwrap_or(0) as usize;
    html! {
        div.pictures {
            @for file in pictures.take(MAX_PICTURES) {
                a id={ "picture-" (file.size) (name(file)) } href=(address(file)) {
                    img src=(address(file)) alt="" loading="lazy";
                    span.clipped { (name(file)) }
                }
            }
        }
        table.files {
            thead { tr { th { "File" } th.figure { "Size" } th.hash.extra { "SHA-256" } } }
            tbody {
                @for file in files.iter().take(MAX_LISTED) {
                    tr {
                        td {
                            a href=(address(file)) download { (name(file)) }
                            @if file.expected { " " span.badge.good { "expected" } }
                        }
                        td.figure { (Size(file.size)) }
                        td.hash.extra.dim {
                            @if let Some(hash) = &file.sha256 { code title=(hash) { (format!("{hash:.12}")) } }
                        }
                    }
                }
            }
        }
        @if unlisted > 0 {
            p.more {
                "and " (count(unlisted, "more file")) ", which " code { "trainyard get " (job) " --to DIR" } " fetches"
            }
        }
    }
}

fn manifest_details(Manifest { code, dependencies, data, image, machine, phases, .. }: &Manifest) -> Vec<DetailRow> {
    let phase = |it: &TimedPhase| {
        format!("{}{}", it.name.as_str(), it.seconds.map(|seconds| format!(" {seconds:.1}s")).unwrap_or_default())
    };
    vec![
        (
            "commit",
            code.git.as_ref().map(|git| format!("{}{}", git.commit, if git.dirty { ", with changes" } else { "" })),
        ),
        ("script", code.script.as_ref().map(|script| format!("{} ({:.12})", script.path, script.sha256))),
        ("snapshot", code.snapshot.map(|tree| tree.sha256.to_string())),
        ("Python", dependencies.as_ref().and_then(|it| it.python.clone())),
        ("packages", dependencies.as_ref().map(|it| count(it.packages.len(), "package"))),
        ("data", joined(data.iter().map(|set| format!("{}@sha256:{:.12}", set.name, set.sha256)), ", ")),
        ("image", image.as_ref().map(|image| format!("{} ({})", image.name, image.digest))),
        ("host", machine.as_ref().map(|it| format!("{} ({}, trainyard {})", it.host, it.platform, it.version))),
        ("GPUs", machine.as_ref().and_then(|it| joined(it.gpus.iter().filter_map(|gpu| gpu.name.as_ref()), ", "))),
        ("driver", machine.as_ref().and_then(|it| it.driver.clone())),
        ("phases", joined(phases.iter().map(phase), ", ")),
    ]
}
