//! Which node and which cards a job gets.

use trainyard_model::Label;
use trainyard_model::card::Link;

use super::*;

#[test]
fn a_job_from_a_shell_runs_on_its_host_or_on_one_with_the_same_filesystem() {
    let on_nfs = |name| Node { filesystem: Some("nfs".into()), ..node(name, 1, 8) };
    let mut harness = Harness::new([node("a", 1, 8), on_nfs("b"), on_nfs("c")]);
    assert_eq!(["c.lab", "c", "a"].map(|host| harness.place(gpus(1).at(host))), ["b-0", "c-0", "a-0"]);
    assert!(harness.place(gpus(0).at("laptop")).starts_with("no_node: it needs its folder and environment on laptop"));
    let login = Some(SubmitHost { host: "login".into(), filesystem: Some("nfs".into()) });
    assert_eq!(harness.place(gpus(0).with(|it| it.needs.submit_host = login)), "b");
}

#[test]
fn a_waiting_job_hears_of_a_filesystem_that_its_own_node_declares_later() {
    let mut harness = Harness::new([node("a", 0, 8), Node { filesystem: Some("nfs".into()), ..node("b", 1, 8) }]);
    harness.submit(gpus(1).at("a"));
    std::sync::Arc::make_mut(&mut harness.nodes[0].node).filesystem = Some("nfs".into());
    assert_eq!(harness.pass(), [1]);
}

#[test]
fn labels_and_a_name_narrow_the_nodes() {
    let mut nodes = [node("a", 0, 8), node("b", 0, 8)];
    nodes[1].settings.labels = [Label("a100".into()), Label("ssd".into())].into();
    let mut harness = Harness::new(nodes);
    let mut place = |labels: &[&str], node: Option<&str>| {
        let constraints = (labels.iter().map(|&it| Label(it.into())).collect(), node.map(|it| NodeName(it.into())));
        harness.place(gpus(0).with(|it| (it.needs.labels, it.needs.node) = constraints))
    };
    assert_eq!([place(&["a100"], None), place(&[], Some("b")), place(&[], None)], ["b", "b", "a"]);
    assert_eq!(place(&["a100", "ib"], None), "no_node: it requires the labels a100, ib, which no node has");
    assert_eq!(place(&[], Some("c")), "no_node: there is no node c");
}

#[test]
fn a_later_attempt_stays_with_its_output_folder_unless_that_node_is_stopped_or_removed() {
    let cases = [
        (NodeMode::Open, true, "b"),
        (NodeMode::Open, false, "node: b is unreachable; the job stays with its output folder there"),
        (NodeMode::Drained, true, "node: b is drained"),
        (NodeMode::Stopped, true, "a"),
        (NodeMode::Removed, false, "a"),
    ];
    for (mode, connected, expected) in cases {
        let mut harness = Harness::new([node("a", 0, 8), node("b", 0, 8)]);
        (harness.nodes[1].mode, harness.nodes[1].connected) = (mode, connected);
        let outcome = harness.place(gpus(0).with(|it| it.needs.earlier_node = Some(NodeName("b".into()))));
        assert!(outcome.starts_with(expected), "{outcome}");
    }
}

#[test]
fn shares_are_packed_so_that_whole_cards_stay_free() {
    let mut harness = Harness::new([node("a", 2, 8), with_cards(node("b", 2, 8), |cards| occupy(&mut cards[1], 18))]);
    assert_eq!([10, 6, 10, 10, 4].map(|size| harness.place(gpus(1).vram(size))), ["b-0", "b-1", "b-0", "a-0", "b-0"]);
    assert_eq!(harness.place(gpus(1)), "a-1");
    assert_eq!(
        harness.place(gpus(1).vram(20).at("b")),
        "vram: on b: needs 20G on one card; GPU 0 has 0B free, 24G booked by jobs 1, 3, 5; GPU 1 has 0B free, 6G booked \
         by job 2, 18G held by other processes"
    );
}

#[test]
fn a_card_without_memory_of_its_own_counts_the_hosts_once() {
    let mut harness = Harness::new([with_cards(node("a", 1, 8), |cards| cards[0].memory_total = None)]);
    assert_eq!(harness.place(gpus(1).vram(30).with(|it| it.needs.amounts.memory = Some(Size(20 * G)))), "a-0");
    harness.scheduler.insert(&QueuedJob {
        job: JobId(2),
        scheduling: gpus(1).vram(15).0.into(),
        step: NextStep::Start,
    });
    assert_eq!(harness.scheduler.pass(harness.now), []);
    assert_eq!(harness.scheduler.free_capacity(&NodeName("a".into())).unwrap().memory, Size(14 * G));

    let filled = with_cards(node("a", 1, 8), |cards| {
        cards[0].memory_total = None;
        occupy(&mut cards[0], 60);
    });
    assert!(Harness::new([filled]).place(gpus(1).vram(16)).contains("has 4G free, 60G held"));
}

#[test]
fn cards_that_work_together_are_close_and_alike() {
    let pairs = |cards: &mut [Card]| {
        for card in cards {
            card.links =
                (0..4).map(|other| if other % 2 == card.index % 2 { Link::Direct } else { Link::System }).collect();
        }
    };
    let mut harness = Harness::new([with_cards(node("a", 4, 8), pairs)]);
    assert_eq!([1, 1, 2].map(|count| harness.place(gpus(count))), ["a-0", "a-2", "a-1 a-3"]);

    let mixed = with_cards(node("a", 3, 8), |cards| cards[0].name = Some("older".into()));
    assert_eq!(Harness::new([mixed]).place(gpus(2)), "a-1 a-2");
}

#[test]
fn a_reason_names_what_is_really_short() {
    let split = |cards: &mut [Card]| {
        for (slot, card) in (0..).zip(cards) {
            card.index = 0;
            card.mig = Some(slot);
        }
    };
    let memory = gpus(0).with(|it| it.needs.amounts.memory = Some(Size(40 * G)));
    let cases = [
        (node("a", 1, 1), gpus(1), "slots: no free slot: 1 job running, and max_parallel is 1"),
        (node("a", 0, 8), gpus(1), "gpus: needs 1 GPU, but a has none; --gpus 0 runs it on the CPU"),
        (node("a", 2, 8), gpus(1).vram(40), "vram: needs 40G on one card, but those of a have 24G, 24G"),
        (node("a", 0, 8), gpus(0).with(|it| it.needs.amounts.cpus = 8), "cpus: needs 8 CPUs, 7 of 8 free"),
        (node("a", 0, 8), memory.clone(), "memory: needs 40G of memory, 24G of 64G not booked"),
        (
            with_cards(node("a", 2, 8), split),
            gpus(2),
            "gpus: needs 2 GPUs, but a has only 0, and a job cannot use several MIG instances",
        ),
        (
            Node { gpus: Gpus::Unknown("it hangs".into()), ..node("a", 0, 8) },
            gpus(1),
            "driver: needs 1 GPU, but it hangs; a job with --gpus 0 would run",
        ),
        (
            Node { problem: Some("disk full".into()), ..node("a", 1, 8) },
            gpus(1),
            "node: a can start nothing: disk full",
        ),
    ];
    for (node, request, expected) in cases {
        let mut harness = Harness::new([node]);
        harness.submit(memory.clone());
        assert_eq!(harness.place(request), expected);
    }
}

#[test]
fn a_job_prepares_where_there_is_room_and_is_recalled_if_it_is_ready_in_the_wrong_place() {
    let mut harness = Harness::new([node("a", 1, 8), node("b", 1, 8)]);
    harness.submit(gpus(1));
    let mut queued = harness.new_job(gpus(1));
    let name = |name: &str| NodeName(name.into());
    for (step, expected) in [
        (NextStep::Prepare(PreparationGroup::default()), Decision::Prepare { job: queued.job, node: name("b") }),
        (NextStep::Ready(name("a")), Decision::Recall(queued.job)),
    ] {
        let mut scheduler = harness.scheduler.clone();
        queued.step = step;
        scheduler.insert(&queued);
        assert_eq!(scheduler.pass(harness.now), [expected]);
        assert!(scheduler.free_capacity(&name("b")).unwrap().cards[0].0);
    }

    // Another job has just come to prepare there, and is given a minute to take the card.
    let scheduling = gpus(1).0.into();
    let status = PreparationStatus::Working;
    harness.nodes[1].preparing.push(PreparingJob {
        job: JobId(9),
        sweep: None,
        scheduling,
        since: harness.now,
        status,
    });
    harness.scheduler.insert(&queued);
    harness.pass();
    assert_eq!(harness.scheduler.pass(harness.scheduler.next_pass().unwrap()), [Decision::Recall(queued.job)]);
}

#[test]
fn a_cluster_takes_what_has_no_room_elsewhere_up_to_max_pending() {
    let mut harness = Harness::new([cluster(2, 9), node("a", 1, 8)]);
    assert_eq!([1, 1, 64].map(|count| harness.place(gpus(count)) == "hpc"), [false, true, true]);
    assert_eq!(
        harness.place(gpus(2)),
        "slots: on hpc: Slurm has 2 jobs pending, which is all that [slurm] max_pending allows"
    );
    harness.nodes[0].allocations[0].is_pending = false;
    assert_eq!(harness.pass(), [4]);
}
