//! The Python package, and the OpenAI Agents SDK on top of it. The cases are in tests/clients/sdks.

use crate::support::*;

fn unittest(name: &str) {
    let fixture = Fixture::new();
    let path =
        std::env::join_paths(["executor/python", "tests/clients/sdks"].map(|it| repository().join(it)));
    let run =
        fixture.program([sdk_python()]).args(["-m", "unittest", name]).env("PYTHONPATH", path.unwrap()).run();
    assert!(run.code == 0 && !run.stderr.contains("Ran 0 tests"), "{run}");
}

#[test]
fn the_blocking_api() {
    unittest("test_api.Blocking");
}

#[test]
fn the_async_api() {
    unittest("test_api.Async");
}

#[test]
fn the_openai_agents_sdk() {
    unittest("test_openai_agents");
}
