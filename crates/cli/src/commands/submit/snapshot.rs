//! Freezing the working tree.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use trainyard_content::{IGNORE_FILE, Scan};
use trainyard_model::api::Submission;
use trainyard_model::content::{MAX_SNAPSHOT, MAX_SNAPSHOT_FILES};
use trainyard_model::spec::{FieldErrors, Git, Snapshot, Spec, Table, without_dots};
use trainyard_model::{Size, some_of};
use trainyard_project::tools::{git, git_status, parse_git_status, work_tree};
use trainyard_project::{add_repository, record, surroundings};

use crate::home::Home;
use crate::output;
use crate::upload::Upload;

/// So many of the biggest are named in a refusal.
const NAMED: usize = 5;

/// Notes in the submission what it has found. `spec` is its first job.
pub(super) fn freeze(submission: &mut Submission, spec: &Spec, home: &Home) -> Result<Upload> {
    let cwd = super::origin::folder_of(spec).and_then(|cwd| cwd.canonicalize().ok());
    let cwd = cwd.ok_or_else(|| FieldErrors::single("cwd", "with snapshot, this is a folder of the tree to freeze"))?;
    let links: Vec<_> = spec.link.iter().map(|link| without_dots(&cwd.join(link))).collect();
    let left_out: Vec<_> = links.iter().cloned().chain(home.root.canonicalize()).collect();

    let mut root = work_tree(&cwd).unwrap_or(&cwd);
    let (mut scan, mut git) = scan_with_git(root, &left_out)?;
    // git ignores this very folder, so it is a tree of its own.
    if !scan.has(&text(cwd.strip_prefix(root)?)?) && scan.entries() <= MAX_SNAPSHOT_FILES {
        (root, scan, git) = (&cwd, Scan::of_code(&cwd, left_out.clone())?, git.map(|git| Git { dirty: true, ..git }));
    }
    check_size(&scan)?;
    scan.anchor_links();
    let outward = scan.outward_links();
    if let (Some(_), [first, ..]) = (&spec.image, &outward[..]) {
        let (links, first) = (some_of(&outward), root.join(first));
        output::warning(&format!("a container cannot follow the links {links}; --link {} mounts one", first.display()));
    }
    let leads_out = !outward.is_empty();
    for link in &links {
        let inside = link.strip_prefix(root).ok();
        let refuse = |problem: &str| FieldErrors::single("link", format!("{} {problem}", link.display()));
        let inside = inside.ok_or_else(|| refuse("is not inside the tree; a whole path reaches it as it is"))?;
        ensure!(!cwd.starts_with(link), refuse("holds the job's own folder, so nothing of it would be frozen"));
        ensure!(link.exists(), refuse("does not exist; make it first"));
        scan.add_link(text(inside)?, text(link)?);
    }
    let whole = submission.draft.clone().resolve().unwrap_or_else(|_| spec.clone());
    let found = surroundings::find(&whole, &scan, (root, cwd.strip_prefix(root)?), &left_out);
    let mut surroundings = found.surroundings;
    scan.add_tracked(found.code.iter().map(String::as_str), &left_out)?;
    let frozen: Vec<_> = found.code.iter().filter(|path| scan.has(path)).collect();
    if !frozen.is_empty() {
        let paths = some_of(&frozen);
        output::remark(&format!(
            "the snapshot has {paths}, which git ignores and its code mentions; {IGNORE_FILE} keeps any out"
        ));
    }
    // What is kept out of snapshots is not sent anywhere.
    surroundings.mentioned.extend(found.code.into_iter().filter(|path| !scan.has(path)));
    warn_of_whole_paths(spec, &scan, (root, &cwd));

    let linked = links.iter().filter_map(|link| link.strip_prefix(root).ok()?.to_str());
    let brought: Vec<_> = surroundings.paths().map(String::as_str).chain(linked).collect();
    add_repository(&mut scan, root, &super::origin::variables().collect(), &brought)
        .context("cannot give the snapshot its git history")?;
    submission.provenance.surroundings = (!surroundings.is_empty()).then(|| surroundings.into());

    let upload = Upload::hash(home, root, scan)?;
    submission.draft.cwd = Some(text(&cwd)?);
    submission.draft.link = Some(links.iter().map(|link| text(link)).collect::<Result<_>>()?);
    submission.provenance.snapshot = Some(Snapshot { root: text(root)?, tree: upload.parcel.tree, leads_out });
    submission.provenance.git = git;
    Ok(upload)
}

/// git runs meanwhile.
fn scan_with_git(root: &Path, left_out: &[PathBuf]) -> io::Result<(Scan, Option<Git>)> {
    let env: Table = super::origin::variables().collect();
    let mut tracked = git(&env, root);
    tracked.args(["ls-files", "-z", "--recurse-submodules"]).stderr(Stdio::null());
    let ask = |command: &mut Command| {
        root.join(".git").exists().then(|| command.output().ok()).flatten().map(|it| it.stdout).unwrap_or_default()
    };
    let (scan, (status, tracked)) = std::thread::scope(|scope| {
        let git = scope.spawn(|| (ask(&mut git_status(&env, root)), ask(&mut tracked)));
        (Scan::of_code(root, left_out.to_vec()), git.join().unwrap_or_default())
    });
    let mut scan = scan?;
    scan.add_tracked(String::from_utf8_lossy(&tracked).split_terminator('\0'), left_out)?;
    Ok((scan, parse_git_status(&status)))
}

fn check_size(scan: &Scan) -> Result<(), FieldErrors> {
    let size = Size(scan.files().map(|(_, size)| size).sum());
    let (problem, mut biggest, unit): (_, Vec<_>, fn(u64) -> String) = if scan.entries() > MAX_SNAPSHOT_FILES {
        let mut folders = std::collections::BTreeMap::new();
        for (path, _) in scan.files() {
            *folders.entry(path.split_once('/').map_or(".", |(folder, _)| folder)).or_default() += 1;
        }
        let problem = format!("more than {MAX_SNAPSHOT_FILES} files and folders, which is the limit; most are in");
        (problem, folders.into_iter().collect(), |count| format!("at least {count}"))
    } else if size > MAX_SNAPSHOT {
        let problem = format!("{size}, above the limit of {MAX_SNAPSHOT}; the biggest files are");
        (problem, scan.files().collect(), |size| Size(size).to_string())
    } else {
        return Ok(());
    };
    biggest.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    let named =
        output::joined(biggest.iter().take(NAMED).map(|&(path, amount)| format!("{path} ({})", unit(amount))), ", ");
    let advice = format!(
        "Leave them out in .gitignore or {IGNORE_FILE}, keep them in place with --link, or use `trainyard data`"
    );
    Err(FieldErrors::single("snapshot", format!("the tree has {problem} {}. {advice}", named.unwrap_or_default())))
}

/// What the job would take from the working tree after all.
fn warn_of_whole_paths(spec: &Spec, scan: &Scan, (root, cwd): (&Path, &Path)) {
    let words = spec.program.words().into_iter().filter_map(|word| word.rsplit('=').next());
    let paths: std::collections::BTreeSet<_> =
        words.chain(spec.path.iter().map(String::as_str)).filter(|it| it.starts_with(['/', '~'])).collect();
    let expand = |word: &str| {
        word.strip_prefix("~/").zip(std::env::home_dir()).map_or(cwd.join(word), |(rest, home)| home.join(rest))
    };
    for word in paths.into_iter().filter(|word| expand(word).exists()) {
        let path = without_dots(&expand(word));
        let is_frozen = path.strip_prefix(root).ok().and_then(Path::to_str).is_some_and(|inside| scan.has(inside));
        // Code at a whole path is recorded.
        if is_frozen && !record::is_surely_code(&path) && !spec.link.iter().any(|it| path.starts_with(cwd.join(it))) {
            output::warning(&format!("{word} is in the working tree; only a relative path leads to the frozen copy"));
        }
    }
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).with_context(|| format!("the path {} is not UTF-8", path.display()))
}
