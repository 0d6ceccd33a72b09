//! The units that `service install` writes, as systemd reads them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::yard::{Lab, Yard, assert_contains};

#[test]
#[ignore = "needs systemd-analyze"]
fn each_unit_passes_systemds_check_spares_the_jobs_and_holds_no_secret() {
    let mut yard = Yard::without_gpus();
    yard.bash(r#"mkdir '100% $odd'; cp "$TY" '100% $odd'"#).ok();
    (yard.binary, yard.home) = (yard.work.join("100% $odd/trainyard"), yard.work.join("a \"home\" %h"));
    let lab = Lab::new();
    let url = lab.url();
    let token = lab.token("a", "node");
    let yard = yard.with(&[("TRAINYARD_TOKEN", &token), ("XDG_RUNTIME_DIR", yard.work.to_str().unwrap())]);
    let cases: [(&[&str], &str, &str); 4] = [
        (&[], "daemon start --foreground\n", ""),
        (&["daemon", "--listen", "0.0.0.0:7070"], "daemon start --foreground --listen=0.0.0.0:7070\n", ""),
        (
            &["server", "--listen", "[::]:7070", "--database", "postgres://a:hush@db/lab"],
            "server \"--listen=[::]:7070\"\n",
            "hush",
        ),
        (&["agent", "--server", &url, "--label", "a100", "--gpus", "1,0"], "--label=a100 --gpus=1,0\n", &token),
    ];
    for (arguments, command, secret) in cases {
        let path = yard.ok(&[&["service", "install", "--to", "units"], arguments].concat()).trim().to_owned();
        let verdict = yard.bash(&format!("systemd-analyze verify --recursive-errors=no {path}"));
        assert_eq!((verdict.code, verdict.stderr.as_str()), (Some(0), ""));

        let unit = fs::read_to_string(&path).unwrap();
        assert_contains(&unit, command);
        assert_eq!(
            unit.contains("\nKillMode=process\n") && unit.contains("\nOOMPolicy=continue\n"),
            !path.contains("server")
        );
        if !secret.is_empty() {
            let file = path.replace(".service", ".env");
            assert!(!unit.contains(secret) && fs::read_to_string(&file).unwrap().contains(secret));
            assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
    yard.bash("rm '100% $odd/trainyard'; ! systemd-analyze verify --recursive-errors=no units/trainyard-agent.service")
        .ok();
}

#[test]
fn a_unit_that_could_not_start_is_not_written() {
    let lab = Lab::new();
    let yard = Yard::without_gpus().with(&[("TRAINYARD_TOKEN", &lab.token("ada", "user"))]);
    let install =
        |arguments: &[&str]| yard.run(&[&["service", "install", "--to", "units"], arguments].concat()).fails(2);
    assert_contains(&install(&["server"]), "--listen");
    assert_contains(&install(&["agent", "--server", &lab.url()]), "a token of the role user");
    assert!(!yard.work.join("units").exists());
}
