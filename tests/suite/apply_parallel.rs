//! Applies that run at once, with each other and with the host.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::support::*;

/// Runs each line in its directory. None is applied before all have done their work, and `host` has run.
fn together(fixture: &Fixture, host: &str, calls: impl Iterator<Item = (String, String)>) -> Vec<Run> {
    let start = |(directory, line): (String, String)| {
        fixture.shell(&format!("set -e; {line}; echo ready; read -r")).cwd(directory).spawn()
    };
    let mut running: Vec<_> = calls.map(start).collect();
    running.iter().for_each(|call| call.expect("ready"));
    fixture.setup(host);
    running.iter_mut().for_each(|call| call.send("\n"));
    running.into_iter().map(Running::finish).collect()
}

#[test]
fn ten_agents_commit_in_ten_worktrees() {
    let fixture = Fixture::new();
    fixture.setup("git init -q; echo x > f; git add f; git commit -qm first; for n in {0..9}; do git worktree add -q ../w$n; done");
    // Past the threshold of git's automatic maintenance.
    fixture.setup("git repack -q; git tag -am tag tag; git repack -q; git config gc.autoPackLimit 1");
    for (round, host) in ["true", "git gc -q", "true"].into_iter().enumerate() {
        let line = |n| {
            format!(
                "for k in {{1..10}}; do echo {round} {n} $k > own$k; done; echo {round} > same; git add .; git commit -qm w{n}"
            )
        };
        for run in together(&fixture, host, (0..10).map(|n| (format!("~/w{n}"), line(n)))) {
            run.assert_applied();
        }
    }
    let check = "git fsck --strict 2>&1; for n in {0..9}; do git -C ../w$n status --short; git rev-list --count w$n; done";
    assert_eq!(fixture.setup(check), "4\n".repeat(10));
}

#[test]
fn ten_builds_share_one_cache() {
    let fixture = Fixture::new();
    fixture.setup(
        r#"mkdir -p ~/dep/src; cd ~/dep; echo 'pub const N: u8 = 7;' > src/lib.rs
        printf '[package]\nname = "dep"\nversion = "1.0.0"\nedition = "2021"\n' > Cargo.toml
        git init -q; git add .; git commit -qm first
        for n in {0..9}; do
            mkdir -p ~/w$n/src; echo 'pub use dep::N;' > ~/w$n/src/lib.rs
            { sed s/dep/app/ Cargo.toml; echo "[dependencies]"; echo "dep.git = 'file://$PWD'"; } > ~/w$n/Cargo.toml
        done"#,
    );
    for run in together(&fixture, "true", (0..10).map(|n| (format!("~/w{n}"), "cargo build -q".to_owned()))) {
        run.assert_ending(0, "allow", "applied");
    }
    // The cache that the ten left between them is sound.
    fixture.setup("git -C ~/.cargo/git/db/* fsck; cd ~/w9; cargo clean -q; cargo build -q --offline");
}

#[test]
fn of_two_that_change_one_file_exactly_one_lands() {
    let fixture = Disk::Home.with("echo old > f");
    let runs =
        together(&fixture, "true", (0..2).map(|n| (".".to_owned(), format!("echo {n} >> f; touch by-{n}"))));
    let winner = runs.iter().position(|run| run.code == 0).unwrap();
    runs[1 - winner].assert_conflict("f");
    assert_eq!(fixture.setup("ls; cat f"), format!("by-{winner}\nf\nold\n{winner}\n"));
}

/// Set `PREVIEWEXEC_TEST_SWAPS` for a long run.
#[test]
fn a_parent_swapped_for_a_link_never_leads_outside() {
    let fixture = Disk::Home.with(r#"mkdir d; ln -s "$OUT" link; echo old | tee d/f "$OUT/f""#);
    let before = Tree::with_times(&fixture.outside);
    let (directory, link) = (fixture.path("d"), fixture.path("link"));
    let (mut landed, mut refused) = (0, 0);
    // Until both have been seen, the race has not been run.
    while landed + refused < repeats("PREVIEWEXEC_TEST_SWAPS", 30) || landed == 0 || refused == 0 {
        let round = landed + refused;
        let line = format!("echo {round} > d/f; chmod 7{}0 d; touch d/new; echo ready; read -r", round % 8);
        let mut running = fixture.shell(&line).spawn();
        running.expect("ready");
        let is_over = AtomicBool::new(false);
        let run = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    for pause in [20, 20 << (round % 10)] {
                        renameat_with(CWD, &directory, CWD, &link, RenameFlags::EXCHANGE).unwrap();
                        thread::sleep(std::time::Duration::from_micros(pause));
                    }
                }
            });
            running.send("\n");
            let run = running.finish();
            is_over.store(true, Ordering::Relaxed);
            run
        });
        Tree::with_times(&fixture.outside).assert_same(&before);
        assert!([0, 123].contains(&run.code), "{run}");
        assert_eq!(fixture.read("d/f") == format!("{round}\n"), run.code == 0, "{run}");
        *(if run.code == 0 { &mut landed } else { &mut refused }) += 1;
    }
    println!("{landed} applies landed inside, and {refused} were refused");
}
