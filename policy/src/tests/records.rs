use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::effect::{Content, Effect, Hop};

#[test]
fn effects_have_the_reports_shape() {
    let via = vec![Hop { link: path("out"), target: "../other".into() }];
    let write = Effect::Write(Write { via, ..modify("~/other/config") });
    let expected = json!({"kind": "modify", "path": "/h/other/config",
        "via": [{"link": "/h/proj/out", "target": "../other"}], "before": "file", "after": "file"});
    assert_eq!(serde_json::to_value(write).unwrap(), expected);
    let connect = Effect::Connect("example.com:443".parse().unwrap());
    assert_eq!(
        serde_json::to_value(connect).unwrap(),
        json!({"kind": "connect", "host": "example.com", "port": 443})
    );
    assert!(serde_json::from_value::<Effect>(json!({"kind": "rename", "path": "/a"})).is_err());
}

proptest! {
    #[test]
    fn every_effect_comes_back_whole(bytes: Vec<u8>) {
        let name = OsString::from_vec(bytes.clone());
        let odd = PathBuf::from(&name);
        let via = vec![Hop { link: odd.clone(), target: odd.clone() }];
        let content = Some(Content { before: Vec::new(), after: bytes }.into());
        let effects = vec![
            Effect::Write(Write { path: odd.clone(), via: via.clone(), content, ..modify("a") }),
            Effect::Write(Write { kind: WriteKind::Rename { from: odd.clone() }, ..create("a") }),
            Effect::Write(link("a", "/usr/bin/env", FileType::File)),
            Effect::Write(delete("a")),
            Effect::Read { path: odd.clone(), via: via.clone() },
            Effect::Exec { path: odd.clone(), argv: vec![name], needs_privilege: true },
            Effect::Resolve { host: "a.test".into() },
            Effect::Connect("[2001:db8::1]:22".parse().unwrap()),
            Effect::ConnectSocket { path: odd, via },
            Effect::Listen { address: [0, 0, 0, 0].into(), port: 80 },
        ];
        let text = serde_json::to_string(&effects).unwrap();
        prop_assert_eq!(serde_json::from_str::<Vec<Effect>>(&text).unwrap(), effects);
    }
}
