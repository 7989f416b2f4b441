//! Commands that are missing, exit, hang or never listen.

use super::*;

#[test]
fn a_failed_command_gives_its_last_lines_and_leaves_no_process() {
    let script = |name| format!("[{name}]\ngateway.command = ./{name} ${{PORT}}\n");
    let preset = format!(
        "[*]\ngateway.load-timeout = {SILENCE_LIMIT}\n{}{}{}{}{}",
        script("missing"),
        script("exits"),
        script("forks"),
        script("hangs"),
        section("unhealthy", "--load-gate never")
    );
    let home = Home::new(&preset);
    let grandchild = "sleep 600 &\necho $! >> grandchildren";
    home.write_script("exits", &format!("{grandchild}\necho no such voice >&2\nexit 3"));
    // A daemon leaves the process group.
    let daemon = "setsid -f sh -c 'echo $$ >> grandchildren; exec sleep 600 >&-' | cat";
    home.write_script("forks", daemon);
    home.write_script("hangs", &format!("{grandchild}\nwhile echo no GPU yet; do sleep 0.1; done"));
    assert_says(&home.run("check").1, &["./missing does not exist", "4 of 5 models usable"]);
    let gateway = home.serve("");
    let cases = [
        ("missing", 400, ["models-preset.ini:4: ./missing does not exist", "check the path"]),
        ("exits", 400, ["(exit status: 3), after: no such voice", "check its gateway.command"]),
        ("forks", 400, ["exit status: 0", "needs a gateway.stop"]),
        ("hangs", 503, ["no progress for 3s, after: no GPU yet", "listen on `${PORT}`"]),
        ("unhealthy", 503, ["/health still answers 503", "gateway.load-timeout"]),
    ];
    let replies = cases.map(|(model, ..)| gateway.ask_in_background(model));
    for (reply, (_, status, phrases)) in replies.into_iter().zip(cases) {
        reply.join().unwrap().assert_error(status, &phrases);
    }
    let pids: Vec<u32> =
        gateway.read("grandchildren").lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 3);
    eventually("all end", || !pids.iter().chain([&gateway.last_pid()]).any(|pid| is_alive(*pid)));
}

#[test]
fn a_command_that_only_prints_is_given_up_in_the_end() {
    let home = Home::new("[x]\ngateway.command = ./retries ${PORT}\ngateway.load-timeout = 300ms");
    home.write_script("retries", "while echo try $((count += 1)); do sleep 0.05; done");
    // On a busy machine it may fall silent for the timeout itself, so the time is not compared.
    home.serve("").ask("x").assert_error(503, &["no progress for", "after: try "]);
}

#[test]
fn a_server_of_ours_that_does_no_work_for_a_request_is_replaced() {
    let gateway =
        Home::new(&format!("{}gateway.stall-timeout = {SILENCE_LIMIT}", section("x", "")))
            .serve("");
    let reply = gateway.post(CHAT, json!({"model": "x", "gate": "never"}));
    reply.assert_error(503, &["stopped answering", "gateway.stall-timeout"]);
    gateway.ask("x").assert_ok();
    assert_eq!(gateway.starts(), "x x");
}
