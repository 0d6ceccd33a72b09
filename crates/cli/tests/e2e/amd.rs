//! AMD cards: a tree of files, mounted where the kernel's drivers put theirs.

use std::fs;

use serde_json::json;
use trainyard_fake_nvml::Driver;
use trainyard_model::GpuUuid;
use trainyard_supervisor::lease::gpu_lock_path;

use crate::yard::{G, HIDDEN_PID, Yard, assert_contains, outcome, words};

const MASK: &str = "echo $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES";
const MOUNTS: &str = r#"cd ../tree; for file in null zero urandom; do touch dev/$file; mount --bind /dev/$file dev/$file; done
    for folder in sys/devices/virtual sys/class dev; do mount --rbind $folder /$folder; done; cd ../work; exec "$@""#;
const KFD: &str = "sys/devices/virtual/kfd/kfd";

struct AmdMachine {
    yard: Yard,
    /// The `unique_id` of its first card.
    first_id: u64,
}

impl AmdMachine {
    /// A processor, and after it a card of each size. Cards 0 and 1 are joined by XGMI, and so are 2 and 3.
    fn new(test: u64, gigabytes: &[u64]) -> Self {
        let yard = Yard::without_gpus().behind(&["unshare", "--mount", "sh", "-ec", MOUNTS, "sh"]);
        let machine = Self { yard, first_id: u64::from(std::process::id()) << 16 | test << 8 };
        machine.write("dev/kfd", "");
        machine.write(&format!("{KFD}/topology/nodes/0/gpu_id"), 0);
        machine.write(&format!("{KFD}/topology/nodes/0/properties"), "cpu_cores_count 16\nsimd_count 0");
        for (card, size) in (0..).zip(gigabytes) {
            let node = format!("{KFD}/topology/nodes/{}", card + 1);
            let minor = 128 + card;
            let id = machine.first_id + card;
            machine.write(&format!("{node}/gpu_id"), 5000 + card);
            machine.write(
                &format!("{node}/properties"),
                format!("simd_count 416\ngfx_target_version 90010\ndrm_render_minor {minor}\nunique_id {id}"),
            );
            machine.write(&format!("{node}/io_links/0/properties"), "type 2\nnode_to 0");
            machine.write(&format!("{node}/io_links/1/properties"), format!("type 11\nnode_to {}", (card ^ 1) + 1));
            machine.write(&format!("dev/dri/renderD{minor}"), "");
            machine.write(&format!("sys/class/drm/renderD{minor}/device/mem_info_vram_total"), size * G);
            machine.write(&format!("sys/class/drm/renderD{minor}/device/gpu_busy_percent"), 0);
            machine.set_memory(card, size * G);
            machine.occupy(card, HIDDEN_PID, 0);
        }
        machine
    }

    fn write(&self, path: &str, content: impl std::fmt::Display) {
        let path = self.yard.root().join("tree").join(path);
        let draft = self.yard.root().join("draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, format!("{content}\n")).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    /// What KFD says that the card has.
    fn set_memory(&self, card: u64, bytes: u64) {
        let bank = format!("{KFD}/topology/nodes/{}/mem_banks/0/properties", card + 1);
        self.write(&bank, format!("heap_type 1\nsize_in_bytes {bytes}\nflags 0"));
    }

    fn occupy(&self, card: u64, pid: u32, bytes: u64) {
        self.write(&format!("{KFD}/proc/{pid}/vram_{}", 5000 + card), bytes);
        self.write(&format!("sys/class/drm/renderD{}/device/mem_info_vram_used", 128 + card), bytes);
    }

    fn uuid(&self, card: u64) -> String {
        format!("GPU-{:016x}", self.first_id + card)
    }
}

impl Drop for AmdMachine {
    fn drop(&mut self) {
        self.yard.end_processes();
        for card in 0..8 {
            // A card that no job has had has no lock file.
            let _ = fs::remove_file(gpu_lock_path(&GpuUuid(self.uuid(card))));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_masks_stack_and_linked_cards_go_together() {
    let machine = AmdMachine::new(1, &[64; 4]);
    let yard = &machine.yard;
    assert_contains(&yard.ok(&["gpus"]), "3    AMD gfx90a  0B / 64G  0%    free");
    let ids = [yard.running("a", &[], MASK), yard.running("b", &words("--gpus 2"), MASK), yard.running("c", &[], MASK)];
    assert_eq!(yard.job(&ids[0])["gpus"], json!([{"index": 0, "uuid": machine.uuid(0)}]));
    for name in ["a", "b", "c"] {
        yard.release(name);
    }
    assert_eq!(ids.map(|id| yard.output(&id)), ["0/0/0\n", "2,3/0,1/0,1\n", "1/0/0\n"]);
    assert_eq!(
        yard.ok(&["run", "--gpus", "0", "--shell", "env | grep _VISIBLE_ | sort"]),
        "CUDA_VISIBLE_DEVICES=\nHIP_VISIBLE_DEVICES=\nROCR_VISIBLE_DEVICES=\n"
    );

    yard.ok(&words("node set box --gpus 3,0"));
    assert_eq!(yard.ok(&["run", "--shell", MASK]), "3/0/0\n");
}

#[test]
#[ignore = "needs root"]
fn a_stranger_holds_up_a_job_and_a_job_on_the_wrong_card_is_shown() {
    let machine = AmdMachine::new(2, &[24, 24]);
    let yard = &machine.yard;
    machine.occupy(0, HIDDEN_PID, 18 * G);
    let both = yard.submit(&words("--gpus 2"), "true");
    yard.until_waiting(&both, "GPU 0 is in use (18G held by pid 5000000");
    machine.occupy(0, HIDDEN_PID, 642 << 20);
    assert_eq!(outcome(&yard.finished(&both)), "succeeded 0");

    let id = yard.running("a", &[], "");
    machine.occupy(1, yard.pid("a.pid").cast_unsigned(), 2 * G);
    yard.until_warnings(&id, &["wrong_gpu"]);
}

#[test]
#[ignore = "needs root"]
fn a_card_that_cannot_be_opened_is_set_aside_and_shifts_no_other() {
    let machine = AmdMachine::new(3, &[24, 24]);
    let yard = &machine.yard;
    yard.ok(&["daemon", "start"]);
    fs::remove_file(yard.root().join("tree/dev/dri/renderD128")).unwrap();
    yard.until_shown(&["gpus"], "set aside: cannot open /dev/dri/renderD128");
    assert_eq!(yard.ok(&["run", "--shell", MASK]), format!("{}/0/0\n", machine.uuid(1)));

    let both = yard.submit(&words("--gpus 2"), MASK);
    machine.write("dev/dri/renderD128", "");
    assert_eq!(yard.output(&both), "0,1/0,1/0,1\n");
}

#[test]
#[ignore = "needs root"]
fn the_graphics_of_the_processor_get_no_job_but_keep_their_number() {
    let machine = AmdMachine::new(4, &[1, 24]);
    machine.set_memory(0, 32 * G);
    let yard = &machine.yard;
    yard.set_machine(|nvidia| nvidia.driver = Driver::Mismatched);
    assert_eq!(yard.json(&["gpus"]).as_array().unwrap().len(), 1);
    assert_eq!(yard.ok(&["run", "--shell", MASK]), "1/0/0\n");

    fs::remove_dir_all(yard.root().join(format!("tree/{KFD}/topology/nodes/2"))).unwrap();
    yard.until_shown(&["gpus"], "no longer lists it");
    yard.until_waiting(&yard.submit(&[], "true"), "0 free: GPU 1 is set aside");
}

#[test]
#[ignore = "needs root"]
fn an_apu_has_the_memory_that_it_computes_in_and_its_desktop_keeps_no_job_away() {
    let machine = AmdMachine::new(5, &[1]);
    let yard = &machine.yard;
    let device = "sys/class/drm/renderD128/device";
    machine.set_memory(0, 110 * G);
    machine.write(&format!("{device}/mem_info_vram_used"), G);
    machine.write(&format!("{device}/mem_info_gtt_used"), 2 * G);
    machine.write(&format!("{device}/drm/card1/card1-eDP-1/enabled"), "enabled");
    assert_contains(&yard.ok(&["gpus"]), "3G / 110G");
    yard.ok(&words("run -- true"));
    yard.ok(&words("run --vram 100G -- true"));

    machine.write(&format!("{device}/mem_info_gtt_used"), 59 * G);
    yard.until_shown(&["gpus"], "in use: 60G held");
}

#[test]
#[ignore = "needs root"]
fn each_partition_has_its_own_size_and_its_own_users() {
    let machine = AmdMachine::new(6, &[192; 3]);
    let yard = &machine.yard;
    let device = |card: u64| format!("sys/class/drm/renderD{}/device", 128 + card);
    machine.occupy(1, HIDDEN_PID, 20 * G);
    // Only the first partition has amdgpu's files, and they count the whole card.
    machine.write(&format!("{}/mem_info_vram_used", device(0)), 20 * G);
    for card in 1..3 {
        fs::remove_dir_all(yard.root().join("tree").join(device(card))).unwrap();
        machine.write(&format!("{}/uevent", device(card)), "");
    }
    for card in 0..3 {
        machine.set_memory(card, 24 * G);
    }

    let cards = yard.json(&["gpus"]);
    let figures = cards.as_array().unwrap().iter().map(|it| json!([it["memory_total"], it["memory_used"], it["free"]]));
    let idle = json!([24 * G, 0, true]);
    assert_eq!(figures.collect::<Vec<_>>(), [idle.clone(), json!([24 * G, 20 * G, false]), idle]);
}
