use super::*;
use crate::Ground::{Allowed, Denied, OutsideScope};
use crate::effect::{Destination, Host};
use crate::host::{is_local_address, normalize_name};

#[track_caller]
fn assert_connects(permissions: &Permissions, destinations: &str, expected: Ground) {
    for text in destinations.split_whitespace() {
        assert_ground(permissions, Subject::Connect(&text.parse().unwrap()), expected);
    }
}

fn allowing(domains: &str) -> Permissions {
    main_under(&format!("[agents.main]\ndomains = [{domains}]\n[hosts]\n'DB.test.' = '127.0.0.1'"))
}

#[test]
fn an_empty_list_allows_nothing() {
    for permissions in [main_under(""), allowing("")] {
        assert_connects(&permissions, "a.test:443 db.test:80 localhost:80 192.0.2.1:443", OutsideScope);
    }
}

#[test]
fn names_match_by_label_and_port() {
    let main =
        allowing("'a.test', '*.b.test:8443', 'db.test', 'c.test:8000-8010', 'd.test:*', 'xn--caf-dma.test'");
    let allowed = "a.test:80 A.Test.:443 x.b.test:8443 x.y.b.test:8443 db.test:5432 c.test:8010 d.test:1 XN--CAF-DMA.test:443";
    assert_connects(&main, allowed, Allowed);
    let others = "a.test:22 xa.test:443 a.test.b.test:443 x.a.test:443 b.test:8443 xb.test:8443 x.b.test:443 c.test:8011";
    assert_connects(&main, others, OutsideScope);
}

#[test]
fn a_pasted_url_means_its_host() {
    for text in ["https://A.test/path?q=1", "http://user:pw@a.test", "a.test/", " A.TEST. "] {
        let main = allowing(&format!("'{text}'"));
        assert_connects(&main, "a.test:80 a.test:443", Allowed);
        assert_connects(&main, "a.test:8080", OutsideScope);
    }
    assert_connects(
        &allowing("'https://a.test:8443/x', 'ssh://git@b.test/r'"),
        "a.test:8443 b.test:22",
        Allowed,
    );
}

#[test]
fn this_machine_has_to_be_named() {
    let main = allowing("'localhost:5432', '10.0.0.0/8:22', '[2001:db8::]/32', '192.0.2.7'");
    let allowed = "127.0.0.1:5432 [::1]:5432 localhost:5432 10.9.8.7:22 [::ffff:10.0.0.1]:22 [2001:db8::5]:443 0xc0000207:80";
    assert_connects(&main, allowed, Allowed);
    assert_connects(&main, "localhost:5433 11.0.0.1:22 10.0.0.1:23", OutsideScope);
    for wide in ["'*:*'", "'0.0.0.0/0:*'"] {
        assert_connects(&allowing(wide), "192.0.2.1:1", Allowed);
        assert_connects(&allowing(wide), "localhost:80 127.0.0.2:80 169.254.0.9:80 0.0.0.0:80", OutsideScope);
    }
}

#[test]
fn a_denied_host_is_denied_on_every_port_and_behind_a_pin() {
    let main = main_under(
        "[agents.main]\ndomains = ['*:*']\n[deny]\ndomains = ['https://bad.test/', '*:22', '10.0.0.0/8']\n[hosts]\n'in.test' = '10.1.1.1'",
    );
    assert_connects(&main, "bad.test:443 bad.test:8443 good.test:22 localhost:22 in.test:443", Denied);
    assert_connects(&main, "good.test:443", Allowed);
    let denied: Destination = "bad.test:443".parse().unwrap();
    let harmless =
        [Subject::Connect(&denied), Subject::Resolve("bad.test"), Subject::Read(Path::new("/h/.netrc"))];
    assert_eq!(verdict(&main, harmless), Decision::Allow);
}

#[test]
fn names_are_read_in_one_way() {
    assert_eq!(normalize_name("WWW.Example.TEST.").unwrap(), "www.example.test");
    for bad in [
        "",
        ".",
        "a..test",
        "a.test..",
        "a\0.test",
        "a.test\n",
        "a b",
        "caf\u{e9}.test",
        "a.test/",
        "a@b",
        "1.2.3.4",
        "a.0x1",
    ] {
        assert!(normalize_name(bad).is_err(), "{bad:?}");
    }
    for form in
        ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.01", "127.0.0.1.", "[::ffff:7f00:1]"]
    {
        assert_eq!(form.parse(), Ok(Host::Address([127, 0, 0, 1].into())), "{form}");
    }
    for bad in ["256.0.0.1", "1.2.3.4.5", "08.0.0.1", "4294967296", "1.2.65536"] {
        assert!(bad.parse::<Host>().is_err(), "{bad}");
    }
}

#[test]
fn local_addresses_are_known_in_every_wrapping() {
    let local = "127.9.9.9 0.0.0.0 169.254.1.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 ff02::1 ::ffff:127.0.0.1 64:ff9b::a9fe:101";
    let afar = "192.0.2.1 10.0.0.1 192.168.1.1 2001:db8::1 fd12::1 ::ffff:192.0.2.1 64:ff9b::c000:201";
    for (addresses, expected) in [(local, true), (afar, false)] {
        for address in addresses.split(' ') {
            assert_eq!(is_local_address(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn sockets_are_allowed_by_path() {
    let main = main_under("[agents.main]\nsockets = ['~/run/*.sock']");
    assert_ground(&main, Subject::Socket(&path("~/run/db.sock")), Allowed);
    assert_ground(&main, Subject::Socket(&path("db.sock")), OutsideScope);
    assert_ground(&main, Subject::Socket(&path("/run/nscd/socket")), Denied);
}
