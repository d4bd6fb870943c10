//! Hosts that cannot build the sandbox: nothing runs, and the remedy is named.

use crate::support::*;

/// `doctor` and a call both fail with the remedy, and the command does not run on any route.
#[track_caller]
fn assert_refused(fixture: &Fixture, launcher: &[&str], remedy: &str) {
    let doctor = fixture.previewexec(["doctor"]).through(launcher).run();
    doctor.assert_code(125).assert_stderr_has(remedy);
    for (line, flags) in
        [("echo ran", &[][..]), ("echo ran; touch f", &[]), ("echo ran; touch f", &["--live"])]
    {
        let run = fixture.shell(line).flags(flags).through(launcher).run();
        run.assert_code(125).assert_stdout("").assert_stderr_has(remedy);
        assert_eq!(run.report()["outcome"], "error");
        assert!(!fixture.exists("f"));
    }
}

#[track_caller]
fn assert_imitation_refused(host: &str, remedy: &str) {
    assert_refused(&Fixture::new(), &["test-helper", "host", host], remedy);
}

#[test]
fn a_working_host_is_described_and_left_unchanged() {
    let fixture = Fixture::new();
    let before = Tree::with_times(&fixture.workspace);
    fixture.cli(["doctor"]).assert_code(0).assert_stdout_has("Landlock ABI").assert_stdout_has("ready");
    let facts = fixture.cli(["doctor", "--json"]).json();
    assert_eq!(facts["ready"], true);
    assert_eq!(facts["kernel"], fixture.setup("uname -r").trim());
    assert!(facts["stage"].as_str().unwrap().starts_with(fixture.state().to_str().unwrap()), "{facts}");
    assert!(facts["landlock_abi"].as_u64().unwrap() >= 2);
    // scripts/kernels says what each guest must have.
    if let Ok(abi) = std::env::var("PREVIEWEXEC_TEST_LANDLOCK_ABI") {
        assert_eq!(facts["landlock_abi"].to_string(), abi);
    }
    Tree::with_times(&fixture.workspace).assert_same(&before);
    assert_eq!(fixture.cli(["pending", "--json"]).assert_code(0).json(), serde_json::json!([]));
}

#[test]
fn the_host_can_be_tested_from_the_home_directory() {
    let fixture = Fixture::new();
    fixture.previewexec(["doctor"]).cwd("~").run().assert_code(0).assert_stdout_has("ready");
}

#[test]
fn a_bad_policy_is_found() {
    let fixture = Fixture::new();
    fixture.policy("[agents.main]\nwirte = []\n");
    fixture.cli(["doctor"]).assert_code(125).assert_stderr_has("wirte");
}

#[test]
fn a_failure_is_given_as_json_too() {
    let fixture = Fixture::new();
    let run = fixture.previewexec(["doctor", "--json"]).through(["test-helper", "host", "container"]).run();
    assert_eq!(run.assert_code(125).json()["ready"], false);
    assert!(run.json()["error"]["hint"].as_str().unwrap().contains("seccomp=unconfined"), "{run}");
}

#[test]
fn a_state_directory_on_an_overlay_gets_a_stage_elsewhere() {
    let mut fixture = Fixture::new();
    fixture.mount(
        "cd ../..; mkdir -p image/proj upper work
        mount -t overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=work none ~",
    );
    let facts = fixture.cli(["doctor", "--json"]).assert_code(0).json();
    assert!(!facts["stage"].as_str().unwrap().starts_with(fixture.home.to_str().unwrap()), "{facts}");
}

#[test]
fn a_containers_seccomp_filter() {
    assert_imitation_refused("container", "--security-opt seccomp=unconfined");
}

#[test]
fn a_containers_apparmor_profile() {
    assert_imitation_refused("no-mounts", "--security-opt apparmor=unconfined");
}

#[test]
fn a_containers_masked_proc() {
    let mut fixture = Fixture::new();
    fixture.mount("mount --bind /dev/null /proc/uptime");
    assert_refused(&fixture, &[], "--security-opt systempaths=unconfined");
}

#[test]
fn ubuntus_restriction_on_user_namespaces() {
    let mut fixture = Fixture::new();
    fixture.mount(
        "mkdir ../kernel; cp /proc/sys/kernel/{osrelease,cap_last_cap,overflow?id} ../kernel
        echo 1 > ../kernel/apparmor_restrict_unprivileged_userns; mount --bind ../kernel /proc/sys/kernel",
    );
    // In a container, its own options come first.
    let in_container = fixture.exists("/.dockerenv") || fixture.exists("/run/.containerenv");
    let remedy = if in_container { "apparmor=unconfined" } else { "previewexec doctor --apparmor-profile" };
    assert_refused(&fixture, &["test-helper", "host", "no-mounts"], remedy);

    let profile =
        fixture.previewexec(["doctor", "--apparmor-profile"]).through(["test-helper", "host", "no-mounts"]);
    profile
        .run()
        .assert_code(0)
        .assert_stdout_has("/usr/{,local/}bin/previewexec")
        .assert_stdout_has("userns,");
}

#[test]
fn user_namespaces_switched_off() {
    let switch_off = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#;
    let launcher = ["unshare", "--map-root-user", "bash", "-c", switch_off, "-"];
    assert_refused(&Fixture::new(), &launcher, "user.max_user_namespaces=16384");
}

#[test]
fn wsl2_holding_the_seccomp_listener() {
    assert_imitation_refused("listener-taken", "networkingMode=nat");
}

#[test]
fn landlock_disabled_or_missing() {
    assert_imitation_refused("landlock-disabled", "lsm=");
    assert_imitation_refused("landlock-missing", "CONFIG_SECURITY_LANDLOCK");
}

#[test]
fn a_kernel_without_the_mount_calls() {
    assert_imitation_refused("old-kernel", "needs Linux 6.1");
}

#[test]
fn inside_another_tools_landlock_sandbox() {
    assert_imitation_refused("inside-landlock", "outside that sandbox");
}

#[test]
fn a_resolver_file_that_links_into_another_mount() {
    let mut fixture = Fixture::new();
    fixture.mount(
        r#"mount -t tmpfs none "$OUT"; echo 'nameserver 127.0.0.9' > "$OUT/resolv.conf"
        mkdir ../etc; cp /etc/{passwd,group,hosts,nsswitch.conf} ../etc; ln -s "$OUT/resolv.conf" ../etc
        mount --bind ../etc /etc"#,
    );
    let run = fixture.sh("touch made; getent ahostsv4 a.test");
    run.assert_applied().assert_stdout_has("198.1");
}

/// A FIFO without a writer stands in for a dead network mount: opening it never returns.
#[test]
fn a_file_system_that_does_not_answer() {
    let fixture = Fixture::new();
    fixture.setup("mkfifo ~/silent");
    let run = fixture.cli(["doctor", "--policy", "../silent", "--timeout", "0.2s", "--json"]);
    run.assert_code(125).assert_stderr_has("umount -l");
    assert_eq!(run.json()["ready"], false);
}

#[test]
fn doctor_inside_a_sandbox_says_so() {
    let run = Fixture::new().sh("touch made; previewexec doctor");
    run.assert_code(125).assert_stderr_has("inside");
}
