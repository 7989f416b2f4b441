//! Life under systemd, with the test in the manager's place.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Home, Reply, TIMEOUT, TWO_MODELS, assert_says, signal};

#[test]
fn systemd_hears_of_readiness_life_loads_reloads_and_the_stop() {
    let home = Home::new(TWO_MODELS);
    let path = home.path("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hear = |word: &str| {
        let mut message = [0; 4096];
        let is_heard = (0..1000).any(|_| {
            let length = manager.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).contains(word)
        });
        assert!(is_heard, "{word}");
    };
    let gateway = home
        .with_variable("NOTIFY_SOCKET", path)
        .with_variable("WATCHDOG_USEC", "300000")
        .serve("");
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    let answer = gateway.ask_in_background("a");
    hear("; a loaded");
    answer.join().unwrap().assert_ok();
    assert!(gateway.last_start()["variables"]["NOTIFY_SOCKET"].is_null());
    gateway.signal(Signal::HUP);
    ["RELOADING=1", "READY=1"].into_iter().for_each(hear);
    gateway.signal(Signal::TERM);
    hear("STOPPING=1");
}

#[test]
fn a_socket_that_is_passed_on_is_served_and_reaches_no_engine() {
    let home = Home::new(TWO_MODELS);
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let serve = home.command("serve");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$@\" 3<&0 0</dev/null 2>log", "sh"]);
    shell.arg(serve.get_program()).args(serve.get_args()).current_dir(home.path(""));
    shell.envs(serve.get_envs().map(|(name, text)| (name, text.unwrap())));
    let mut gateway = shell.stdin(OwnedFd::from(socket)).spawn().unwrap();
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let reply =
        Reply::to(client.post(format!("http://{address}/completion")).body(r#"{"model": "a"}"#));
    let third = |pid: u32| std::fs::read_link(format!("/proc/{pid}/fd/3")).ok();
    let own = third(gateway.id());
    let engines = third(home.last_pid());
    signal(gateway.id(), Signal::TERM);
    assert!(gateway.wait().unwrap().success());
    assert_eq!(reply.assert_ok()["model"], "a");
    assert_ne!(own, engines);
}

#[test]
fn every_unit_passes_systemds_own_check() {
    let home = Home::new(TWO_MODELS);
    home.write("100% \"odd\" $name.ini", TWO_MODELS);
    for kind in [
        "--user",
        "--user --socket",
        "--system --run-as root",
        "--system --socket --run-as root",
        "--system --socket --run-as root --host 127.0.0.1,::1,100%.sock --reuse-port",
    ] {
        let mut service = home.command(&format!("service {kind} --json --port 9000 -ngl 99"));
        let printed = service.args(["--models-preset", "100% \"odd\" $name.ini"]).output().unwrap();
        let units: serde_json::Value = serde_json::from_slice(&printed.stdout).unwrap();
        assert_says(
            units["service"].as_str().unwrap(),
            &[r#"/100%% \"odd\" $$name.ini""#, "--port=9000 ", " -ngl 99\n"],
        );
        let mut verify = Command::new("systemd-analyze");
        verify.arg("verify");
        for (suffix, text) in units.as_object().unwrap().iter().filter(|(_, text)| text.is_string())
        {
            home.write(&format!("warmbunk.{suffix}"), text.as_str().unwrap());
            verify.arg(home.path(&format!("warmbunk.{suffix}")));
        }
        let verdict =
            verify.output().expect("systemd-analyze is missing; scripts/test installs it");
        let said = String::from_utf8_lossy(&verdict.stderr);
        assert!(verdict.status.success() && !said.contains("warmbunk."), "{kind}: {said}");
    }
}

#[test]
fn installing_keeps_an_edited_unit_and_writes_down_no_key() {
    let home = Home::new(TWO_MODELS);
    let unit = ".config/systemd/user/warmbunk.service";
    home.write(unit, "mine");
    for wrong in ["--api-key sesame", "--api_key sesame", "-hft sesame", "--no-such-flag"] {
        assert_eq!(home.run(&format!("service --install {wrong}")).0, 2);
    }
    assert_says(
        &home.run("service --models-preset gone.ini --host 0.0.0.0").1,
        &["warning: cannot read gone.ini", "warning: NO API KEY"],
    );
    assert_says(
        &home.run("service --install").1,
        &["systemctl --user enable --now warmbunk.service"],
    );
    assert_eq!(
        (home.read(unit), home.read(&format!("{unit}.bak"))),
        (home.run("service").1, "mine".to_owned())
    );
}

#[test]
fn a_unit_keeps_the_listeners_flags_and_variables() {
    let home = Home::new(TWO_MODELS).with_variable("LLAMA_ARG_API_PREFIX", "llm/");
    let units = home.json(
        "service --socket --host 127.0.0.1,a.sock --port 9000 --ssl-cert-file c.pem \
         --ssl-key-file k.pem --path www --cors-methods GET --no-cors-credentials \
         --models-memory-margin 512",
    );
    let path = |name: &str| home.path(name).display().to_string();
    assert_says(
        units["service"].as_str().unwrap(),
        &[
            &format!("--ssl-cert-file {} --ssl-key-file {}", path("c.pem"), path("k.pem")),
            &format!("--path {}", path("www")),
            "--host=127.0.0.1,a.sock --port=9000 --models-memory-margin=512 --api-prefix=/llm",
            "--cors-methods=GET --no-cors-credentials",
        ],
    );
    let listen = format!("ListenStream=127.0.0.1:9000\nListenStream={}\n", path("a.sock"));
    assert_says(units["socket"].as_str().unwrap(), &[&listen, "SocketMode=0600"]);
}
