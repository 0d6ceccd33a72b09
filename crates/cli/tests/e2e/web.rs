//! Who gets at the pages, and the routes that feed them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::yard::{Lab, Running, Web, Yard, assert_contains, signal, text, words};

const PAGES: [&str; 6] = ["/", "/jobs/1", "/jobs/1/files", "/compare?jobs=1", "/nodes", "/submit"];

/// The status, the head in lower case, and the body. It keeps cookies as a browser would.
fn curl(yard: &Yard, url: &str, flags: &[&str]) -> (u16, String, String) {
    let answer = Running::start(yard.program("curl").args(words("-sSi -b jar -c jar")).args(flags).arg(url));
    let answer = answer.finish().ok();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.to_lowercase(), body.to_owned())
}

/// With the cookie that `login` has set.
fn check_session(yard: &Yard, url: &str, login: &str) {
    assert_contains(login, "; httponly; samesite=lax");
    for page in PAGES {
        let (status, head, body) = curl(yard, &format!("{url}{page}"), &[]);
        assert_eq!(status, 200, "{page}");
        assert_contains(&head, "content-security-policy: default-src 'none'; script-src 'self'; style-src 'self';");
        assert!(!body.contains("=\"http") && !body.contains("=\"//"), "{page} names another host");
    }
    let head = curl(yard, &format!("{url}/v1/jobs/1/log"), &[]).1;
    assert!(head.contains("content-security-policy: sandbox") && head.contains("nosniff"), "{head}");

    let post = |path: &str, header: &str| curl(yard, &format!("{url}{path}"), &["-d", "", "-H", header]).0;
    let own = format!("Origin: {url}");
    for header in ["Origin:", "Origin: null", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"] {
        assert_eq!([post("/v1/jobs/1/cancel", header), post("/logout", header)], [403; 2], "{header}");
    }
    assert_eq!(yard.job("1")["state"], "queued");
    assert_eq!(post("/v1/jobs/1/cancel", &own), 200);
    assert_eq!(post("/logout", &own), 200);
    assert_eq!(curl(yard, url, &[]).0, 401);
}

#[test]
fn the_link_works_once_and_its_cookie_changes_nothing_for_another_origin() {
    let yard = Yard::without_gpus();
    yard.submit(&["--hold"], "true");
    let Web { process, link, url } = Web::start(&yard);
    assert!(link.starts_with("http://127.0.0.1:"));
    for path in PAGES.into_iter().chain(["/v1/jobs", "/login", "/login?code=0"]) {
        assert_eq!(curl(&yard, &format!("{url}{path}"), &[]).0, 401, "{path}");
    }
    let login = curl(&yard, &link, &[]).1;
    yard.bash("cp jar old").ok();
    check_session(&yard, &url, &login);
    assert_contains(&curl(&yard, &link, &[]).2, "used up");
    yard.bash("cp old jar").ok();
    assert_eq!(curl(&yard, &url, &[]).0, 401);
    signal(process.pid(), Signal::SIGINT);
    assert_eq!(process.finish().code, Some(130));
}

#[test]
fn so_does_the_cookie_of_a_token_at_a_servers_own_address() {
    let lab = Lab::new();
    lab.submit(&["--hold"], "true");
    let url = lab.url();
    let form = format!("token={}", lab.token("boss", "admin"));
    let login = |origin: &str| curl(&lab, &format!("{url}/login"), &["-d", &form, "-H", &format!("Origin: {origin}")]);
    assert_eq!(login("http://127.0.0.1:1").0, 403);
    assert_contains(&curl(&lab, &url, &[]).2, "Sign in");
    check_session(&lab, &url, &login(&url).1);
}

#[test]
fn it_opens_the_link_and_over_ssh_says_how_to_reach_it() {
    let yard = Yard::without_gpus();
    yard.write("open", "#!/bin/sh\necho $1 >opened");
    fs::set_permissions(yard.work.join("open"), fs::Permissions::from_mode(0o755)).unwrap();
    let web = Web::start(&yard.with(&[("BROWSER", "./open")]));
    assert_eq!(yard.written("opened").trim(), web.link);
    let port = web.url.rsplit_once(':').unwrap().1;
    assert_contains(&yard.run(&["web", "--port", port]).fails(1), "cannot listen on port");

    // A browser that is not there would get a warning.
    let absent = yard.with(&[("BROWSER", "./absent")]);
    for (flags, is_tried) in [("--port 0", true), ("--port 0 --no-open", false)] {
        let web = absent.start(&words(&format!("web {flags}")));
        let link = web.line_with("/login");
        curl(&yard, &link, &[]);
        signal(web.pid(), Signal::SIGTERM);
        assert_eq!(web.finish().stderr.contains("./absent"), is_tried);
    }

    let web = Web::start(&yard.with(&[("SSH_CONNECTION", "192.0.2.1 50000 192.0.2.2 2222"), ("USER", "ada")]));
    let port = web.url.rsplit_once(':').unwrap().1;
    web.process.until_printed(&format!("ssh -N -L {port}:127.0.0.1:{port} -p 2222 ada@192.0.2.2"));
}

#[test]
fn a_page_shows_and_offers_only_what_the_api_would() {
    let lab = Lab::new();
    let _node = lab.join("one", 1, &[]);
    let [bob, eve] = [("bob", "user"), ("eve", "viewer")].map(|(name, role)| lab.token(name, role));
    let line = r#"cd {{output_dir}}; touch $W; echo "step 1 ${W}_loss=1"; echo "ValueError: $W"; exit 1"#;
    let job = lab.finished(&lab.submit(&lab.anywhere(&["--env", "W=private"]), line));
    let ada = lab.ok(&["token", "create", "ada", "--role", "user", "--user", text(&job["owner"])]).trim().to_owned();
    let seen = |token: &str| PAGES.map(|page| lab.request(token, &format!("GET {page}"), "").1).concat();
    let offers = |token: &str| ["private", "/rerun", "/drain"].map(|words| seen(token).contains(words));
    assert_eq!([&ada, &bob, &eve].map(|it| offers(it)), [[true, true, false], [false; 3], [true, false, false]]);
    let limited = ["token", "create", "app", "--role", "user", "--recipe", "script", "--user", text(&job["owner"])];
    assert_eq!(offers(lab.ok(&limited).trim()), [true, false, false]);
    assert_eq!(lab.request(&lab.token("two", "node"), "GET /", "").0, 403);
    assert_eq!(lab.request(&eve, "POST /submit/preview", r#"{"command": ["true"]}"#).0, 403);
    assert_contains(&lab.request(&ada, "GET /jobs/9", "").1, "To the overview");

    let remote = lab.client(&bob);
    let web = Web::start(&remote);
    curl(&remote, &web.link, &[]);
    assert_eq!(curl(&remote, &format!("{}/v1/jobs/1/log", web.url), &[]).0, 403);
    assert_contains(&curl(&remote, &format!("{}/v1/whoami", web.url), &[]).2, "bob");
}

#[test]
fn a_log_is_read_as_lines_and_a_curve_by_its_steps() {
    let yard = Yard::without_gpus();
    yard.output(&yard.submit(&[], r"seq -f 'step %g loss=0.5' 50; printf '\033[1m1%%\r2%%\n'"));
    let get = |query: &str| yard.http(&format!("GET /v1/jobs/1/{query}"), "");
    let all = get("log/lines").1;
    assert_eq!((text(&all["lines"][50]), &all["complete"], &all["start"]), ("2%", &json!(true), &json!(0)));
    assert_eq!(get("log/lines?find=STEP+7").1["lines"], json!(["step 7 loss=0.5"]));
    assert_eq!(get(&format!("log/lines?find={}", "x".repeat(1001))).0, 422);
    let part = get("metrics?from=10&to=12").1["items"][0].take();
    assert_eq!([&part["count"], &part["points"][0]["step"], &part["points"][2]["step"]], [3, 10, 12]);
}

#[test]
fn the_overview_has_the_job_that_is_next_however_long_the_queue() {
    let yard = Yard::with_gpus(1);
    yard.running("first", &[], "");
    yard.submit(&["--hold"], "true");
    for _ in 0..2 {
        yard.submit(&["--array", "1-15"], "true # {{index}}");
    }
    yard.submit(&["--priority", "9"], "true");
    let page = yard.http_text("GET /", "").1;
    let listed: Vec<_> = page.split("id=\"queued-").skip(1).map(|row| row.split_once('"').unwrap().0).collect();
    assert_eq!((&listed[..3], listed.len()), (&["33", "3", "4"][..], 20));
    assert_eq!(yard.http(&format!("GET /v1/jobs?search={}", "x".repeat(1001)), "").0, 422);
}
