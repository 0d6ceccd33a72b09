//! A real podman, on a host of each test's own, with images that are made from this machine's files.

mod jobs;
mod repeating;
mod users;

use std::ops::Deref;

use crate::yard::{Host, Yard, repository};

const BUSYBOX: &str = "localhost/bb:1";
const PYTHON: &str = "localhost/py:1";
/// crun refuses a host that has both versions of cgroups, and podman's own limits may be above what a test may ask for.
const CONFIGURE: &str = r#"ip link set lo up; mkdir -p /etc/containers /etc/cdi
printf '[containers]\ndefault_ulimits=["nofile=4096:4096","nproc=4096:4096"]
[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="file"\nlock_type="file"\n' >/etc/containers/containers.conf
printf '[storage]\ndriver="overlay"\nrunroot="/run/storage"\ngraphroot="%s"\n' "$(realpath ..)/storage" >/etc/containers/storage.conf
mount -t tmpfs -o mode=755 tmpfs /run/user 2>/dev/null || mkdir /run/user
for user in ada bob; do install -d -o $user -m 700 /run/user/$(id -u $user); done
cd ..; "$IMAGES"; chmod 644 *.tar"#;

/// It stands for root's shell.
struct Podman {
    shell: Yard,
    host: Host,
}

impl Deref for Podman {
    type Target = Yard;

    fn deref(&self) -> &Yard {
        &self.shell
    }
}

impl Podman {
    fn new(name: &str, gpus: u32) -> Self {
        let host = Host::new(name, gpus);
        let images = repository().join("crates/cli/tests/scripts/images.sh");
        let uv = std::env::var("TRAINYARD_TEST_UV").unwrap();
        host.with(&[("IMAGES", images.to_str().unwrap()), ("UV", &uv)]).bash(CONFIGURE).ok();
        let podman = Self { shell: host.with_uv(), host };
        podman.import(&podman, &["bb"]);
        podman
    }

    /// Its PATH names the yard, so that what podman leaves running is ended with the test.
    fn user(&self, name: &str) -> Yard {
        self.host.user(name).with_uv()
    }

    fn import(&self, user: &Yard, names: &[&str]) {
        for name in names {
            user.bash(&format!("podman import -q {}/{name}.tar localhost/{name}:1", self.root().display())).ok();
        }
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.bash("podman rm --all --force --time 0");
    }
}

fn containers(user: &Yard) -> String {
    user.bash("podman ps --all --format '{{.Names}}'").ok()
}

fn flags<'a>(image: &'a str, more: &'a str) -> Vec<&'a str> {
    ["--image", image].into_iter().chain(more.split_whitespace()).collect()
}
