//! Finding or pulling a job's image, and what its container needs of the cache.

use std::io;
use std::path::Path;

use trainyard_content::hash_bytes;
use trainyard_model::WarningKind;
use trainyard_model::manifest::{Fact, Image, PhaseName};

use crate::cache::MODELS;
use crate::news::{self, Reporter};
use crate::{Engine, News, Order, Staged, tools};

/// Where libraries keep what they download or compile, and the folder that each gets.
const CACHES: [(&str, &str); 6] = [
    ("HF_HOME", "huggingface"),
    ("TORCH_HOME", "torch"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("TRITON_CACHE_DIR", "triton"),
    ("XDG_CACHE_HOME", ""),
];

pub(crate) fn provide(order: &Order, name: &str, staged: &mut Staged, reporter: &mut Reporter) -> io::Result<Image> {
    reporter.begin(PhaseName::Image, "looking for its image")?;
    let (Order { spec, engine, .. }, earlier) = (order, order.spec.provenance.image.as_ref());
    let same = earlier.and_then(|Image { id, reference, .. }| {
        inspect(engine, id).ok().or_else(|| find_or_pull(order, reference.as_ref()?, reporter).ok())
    });
    let (image, _) = same.map_or_else(|| find_or_pull(order, name, reporter), Ok)?;
    if let Some(earlier) = earlier.filter(|earlier| earlier.id != image.id) {
        let (was, is) = (&earlier.id, &image.id);
        news::warn(
            WarningKind::NotRepeatable,
            format!("the image {was:.12} is gone, so it runs in {is:.12}, which is {name} now"),
        )?;
    }
    let image = Image { name: name.to_owned(), ..image };
    News::Fact(Fact::Image(image.clone())).send()?;

    staged.image = Some(image.id.clone());
    staged.has_limits = (spec.cpus.is_some() || spec.memory.is_some()) && can_limit(engine);
    add_caches(order, staged).map(|()| image)
}

/// With its size.
pub(crate) fn inspect(engine: &Engine, name: &str) -> io::Result<(Image, u64)> {
    let format = "--format={{.Id}} {{.Size}} {{.Digest}}{{range .RepoDigests}} {{.}}{{end}}";
    let answer = tools::ask(&mut engine.podman(&["image", "inspect", format, "--", name]))?;
    let mut words = answer.split_whitespace().map(str::to_owned);
    let (id, size, digest) = (words.next(), words.next().and_then(|size| size.parse().ok()), words.next());
    let ((id, size), digest) = id.zip(size).zip(digest).ok_or_else(|| io::Error::other("podman describes no image"))?;
    let reference = words.find(|reference| !reference.starts_with("localhost/"));
    Ok((Image { name: name.to_owned(), id, digest, reference, warm_id: None }, size))
}

fn find_or_pull(order: &Order, name: &str, reporter: &Reporter) -> io::Result<(Image, u64)> {
    let Order { engine, cache, .. } = order;
    let found = inspect(engine, name);
    reporter.found(found.is_ok())?;
    found.or_else(|error| {
        // podman would look for a registry on this host, for a long while.
        if name.starts_with("localhost/") {
            return Err(io::Error::other(format!("{}'s podman on this node lacks the image; {error}", order.owner)));
        }
        let _turn = cache.take(&format!("pull-{:.16}", hash_bytes(name.as_bytes())), Some(reporter))?;
        inspect(engine, name).or_else(|_| {
            reporter.announce(&format!("pulling {name}"))?;
            let pulled = tools::run(&mut engine.podman(&["pull", "--", name]));
            pulled
                .map_err(|error| io::Error::other(format!("{name} could not be pulled; its log says why ({error})")))?;
            inspect(engine, name)
        })
    })
}

/// Without root, that takes cgroup v2 and controllers that have been handed down to the user.
fn can_limit(engine: &Engine) -> bool {
    let has_both = |controllers: String| {
        ["cpu", "memory"].iter().all(|wanted| controllers.split(['[', ' ', ']']).any(|it| it == *wanted))
    };
    rustix::process::geteuid().is_root()
        || tools::ask(&mut engine.podman(&["info", "--format={{.Host.CgroupControllers}}"])).is_ok_and(has_both)
}

/// A cache that the job names itself is mounted if the node has it.
fn add_caches(Order { spec, cache, work, .. }: &Order, staged: &mut Staged) -> io::Result<()> {
    let slot = cache.take(MODELS, None)?;
    work.note_use(&slot)?;
    staged.mount(&slot.path, false);
    for (variable, folder) in CACHES {
        match spec.env.get(variable).map(Path::new) {
            Some(own) if spec.mount.iter().any(|mount| own.starts_with(&mount.target)) => {}
            Some(own) if own.is_absolute() && own.is_dir() => staged.mount(own, false),
            Some(_) => {}
            None => {
                drop(staged.variables.insert(variable.into(), slot.path.join(folder).to_string_lossy().into_owned()));
            }
        }
    }
    Ok(())
}
