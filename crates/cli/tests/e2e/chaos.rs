//! Real processes, killed again and again while clients submit. `TRAINYARD_CHAOS=JOBS,KILLS` sets the size.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use trainyard_scratch_postgres::Postgres;

use crate::yard::{Lab, Node, Running, Yard, children, is_alive, process_name, text, until, words};

const CLIENTS: usize = 4;
/// A card that is booked twice has its file already.
const JOB: &str = r"card=${TRAINYARD_OUTPUT_DIR%/outputs/*}/card$CUDA_VISIBLE_DEVICES; set -C; : >$card || exit 99
    echo $N >>runs; echo $PPID >>supervisors; echo first $N; [ $((N % 20)) != 0 ] || sleep .3; echo last $N >&2; rm $card; exit $((N % 5))";

#[test]
fn a_daemon_and_an_agent_on_sqlite() {
    let start = |yard: &Yard, address: &str| yard.start(&["daemon", "start", "--foreground", "--listen", address]);
    ride_out(Lab::led_by(own_binary(Yard::with_gpus(2)), "127.0.0.1:0", start), &["a"], start);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_under_a_server_and_two_agents() {
    let postgres = Postgres::create();
    let head = own_binary(Yard::without_gpus()).with(&[("TRAINYARD_DATABASE", &postgres.database("lab"))]);
    ride_out(Lab::on(head, "127.0.0.1:0"), &["a", "b"], |yard, address| yard.start(&["server", "--listen", address]));
}

/// A long run is better done with a release build.
fn own_binary(mut yard: Yard) -> Yard {
    yard.binary = std::env::var_os("TRAINYARD_CHAOS_BINARY").map_or(yard.binary.clone(), Into::into);
    yard
}

fn ride_out(mut lab: Lab, names: &[&str], start: impl Fn(&Yard, &str) -> Running) {
    let size = std::env::var("TRAINYARD_CHAOS").unwrap_or("200,12".into());
    let [jobs, kills] = [0, 1].map(|at| size.split(',').nth(at).unwrap().parse::<usize>().unwrap());
    let join = |name: &&str| lab.join_from(&own_binary(Yard::with_gpus(2)), &lab.url(), name, &[]);
    let mut nodes: Vec<_> = names.iter().map(join).collect();
    let owner = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
    let client = lab.client(lab.ok(&["token", "create", "it", "--role", "user", "--user", &owner]).trim());
    let runs = || fs::read_to_string(client.work.join("runs")).unwrap_or_default();

    // The clients keep only a little ahead of the kills, so that those hit submits too.
    let next = AtomicUsize::new(0);
    let allowed = AtomicUsize::new(0);
    let submit_all = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&n| n < jobs);
        let submit = |n: usize| {
            until("the next kill", || (n < allowed.load(Ordering::Relaxed)).then_some(()));
            let variable = format!("N={n}");
            let cwd = client.work.to_str().unwrap();
            let flags = ["submit", "--gpus=1", "--clean-env", "--cwd", cwd, "--env", &variable, "--shell", JOB];
            // One that has never reached the server gives up soon, and has queued nothing.
            let id = until("an answer", || client.run(&flags).stdout.trim().parse::<usize>().ok());
            (id, n)
        };
        numbers.map(submit).collect::<Vec<_>>()
    };
    let acknowledged: BTreeMap<_, _> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(submit_all)).collect();
        // The last fifth has no kills, so that a leak has time to show.
        let stride = jobs * 4 / 5 / kills;
        for kill in 1..=kills {
            allowed.store((kill + 2) * stride, Ordering::Relaxed);
            until("more jobs to run", || (runs().lines().count() >= kill * stride).then_some(()));
            if let Some(node) = nodes.get_mut(kill % (names.len() + 1)) {
                node.restart();
            } else {
                lab.server.kill();
                lab.server = start(&lab, &lab.address);
            }
        }
        allowed.store(jobs, Ordering::Relaxed);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    lab.start(&["wait", "--all"]).finish_within(Duration::from_mins(10));
    let all = lab.json(&["ls", "--all"]);
    assert_eq!((all.as_array().unwrap().len(), acknowledged.len()), (jobs, jobs));
    for (job, (id, n)) in all.as_array().unwrap().iter().zip(acknowledged) {
        assert!(job["id"] == id && job["exit_code"] == n % 5 && job["attempt"] == 1, "job {id} is {n}: {job:#}");
        assert_eq!(lab.http_text(&format!("GET /v1/jobs/{id}/log"), "").1, format!("first {n}\nlast {n}\n"));
    }
    let mut ran: Vec<usize> = runs().lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert!(ran.into_iter().eq(0..jobs), "some job has not run once");
    let places: BTreeSet<_> = all.as_array().unwrap().iter().map(|job| text(&job["node"])).collect();
    assert_eq!(places.len(), 2);
    check_for_leaks(&lab, &nodes);

    // Even one descriptor for each job would show.
    let parts = || nodes.iter().map(|node| node.agent.pid()).chain([lab.server.pid()]);
    let before = parts().map(descriptors).sum::<usize>();
    let spares_before = parts().flat_map(children).map(descriptors).max();
    client.ok(&words("submit --gpus=1 --clean-env --array 1-60 -- true"));
    client.ok(&words("wait @true"));
    until("no more descriptors to be open than before", || {
        let spares = parts().flat_map(children).map(descriptors).max();
        (parts().map(descriptors).sum::<usize>() < before + 20 && spares <= spares_before.map(|it| it + 2))
            .then_some(())
    });
}

fn descriptors(pid: i32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

fn check_for_leaks(lab: &Lab, nodes: &[Node]) {
    let supervisors: BTreeSet<i32> = lab.written("supervisors").lines().map(|pid| pid.parse().unwrap()).collect();
    until("the supervisors of killed agents to be gone", || {
        let heads = nodes.iter().map(|node| node.agent.pid()).chain([lab.server.pid()]);
        let spares: Vec<_> = heads.flat_map(children).collect();
        let is_stray = |&pid: &i32| is_alive(pid) && process_name(pid) == "ty-supervisor" && !spares.contains(&pid);
        (!supervisors.iter().any(is_stray)).then_some(())
    });
    let parts = nodes.iter().map(|node| (&node.host, node.agent.pid())).chain([(&**lab, lab.server.pid())]);
    for (yard, pid) in parts {
        let count = |what: &str| fs::read_dir(format!("/proc/{pid}/{what}")).unwrap().count();
        let is_tidy = || {
            let others = yard.processes().into_iter().filter(|&other| other != pid).chain(children(pid));
            let spares: Vec<_> = others.map(process_name).collect();
            let unsettled = yard.bash(r#"find "$TRAINYARD_HOME" -path '*/attempts/*' -prune"#).stdout;
            let is_spare = |name: &String| name == "ty-supervisor";
            (spares.len() <= 4 && spares.iter().all(is_spare) && unsettled.is_empty()).then_some(())
        };
        until("all but a few spares to be gone", is_tidy);
        assert!(count("fd") < 60 && count("task") < 30, "{} descriptors, {} threads", count("fd"), count("task"));
    }
}
