//! What every end-to-end test stands on.
//!
//! ```ignore
//! let fixture = Fixture::new();
//! fixture.setup(r#"ln -s "$OUT" link"#);
//! let run = fixture.sh("echo x > link/f");
//! run.assert_escalated();
//! assert_eq!(run.effect("create", fixture.outside.join("f"))["decision"], "escalate");
//! ```

#![allow(dead_code, unused_imports)]

mod call;
mod fixture;
mod hook;
mod island;
mod namespace;
mod network;
mod run;
mod running;
mod server;
mod tree;
mod twins;
mod wait;

pub use call::Call;
pub use fixture::{Fixture, binary, is_root, repository, sdk_python};
pub use hook::{HARNESSES, Harness, settings_file};
pub use island::Island;
pub use network::{echo, free_port, get};
pub use run::Run;
pub use running::Running;
pub use server::Server;
pub use tree::Tree;
pub use twins::{Disk, repeats};
pub use wait::{wait_for, wait_until};
