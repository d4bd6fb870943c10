//! A network of the test's own, with no way out: a name server, web servers and a proxy.

use super::namespace::Namespace;
use super::{Fixture, Running};

/// `island.py` lists what is there. The fixture's commands take it for the host's network.
pub struct Island {
    _servers: Running,
}

impl Island {
    pub fn new() -> (Fixture, Self) {
        Self::with_resolv_conf("nameserver 192.0.2.53\n")
    }

    pub fn with_resolv_conf(resolv_conf: &str) -> (Fixture, Self) {
        let mut fixture = Fixture::new();
        fixture.write("~/etc/resolv.conf", resolv_conf);
        fixture
            .write("~/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n192.0.2.11 listed.test alias.test\n");
        fixture.write("~/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        let script = r#"
            ip link set lo up
            for address in 192.0.2.1/24 2001:db8::10/128; do ip address add $address dev lo; done
            echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
            for file in resolv.conf hosts nsswitch.conf; do mount --bind ~/etc/$file /etc/$file; done
            [ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd"#;
        fixture.namespace = Some(Namespace::new(&fixture, &["--mount", "--net"], script));
        let servers = fixture.program(["python3", "-uSc", include_str!("island.py")]).spawn();
        servers.expect("ready");
        (fixture, Self { _servers: servers })
    }

    /// All that the servers have seen so far, an event a line.
    pub fn log(&self, fixture: &Fixture) -> String {
        fixture.setup("curl -s --noproxy '*' http://127.0.0.1:9/")
    }
}
