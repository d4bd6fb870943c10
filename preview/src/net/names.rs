//! The addresses that stand for names inside the sandbox.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use super::namespace::{OWN_V4, OWN_V6};
use crate::locked;

/// What is left of 198.18.0.0/15.
const CAPACITY: usize = (1 << 17) - 3;

/// The nth name has the nth address after the sandbox's own, in both families.
#[derive(Default)]
pub(super) struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    in_order: Vec<String>,
    index: HashMap<String, usize>,
}

impl Names {
    /// `None` once the range is used up.
    pub fn addresses_for(&self, name: &str) -> Option<(Ipv4Addr, Ipv6Addr)> {
        let mut table = locked(&self.0);
        let next = table.in_order.len();
        if next < CAPACITY && !table.index.contains_key(name) {
            table.index.insert(name.to_owned(), next);
            table.in_order.push(name.to_owned());
        }
        let offset = *table.index.get(name)? as u32 + 1;
        Some(((OWN_V4.to_bits() + offset).into(), (OWN_V6.to_bits() + u128::from(offset)).into()))
    }

    pub fn name_of(&self, address: IpAddr) -> Option<String> {
        let index = match address {
            IpAddr::V4(v4) => v4.to_bits().checked_sub(OWN_V4.to_bits() + 1)?.into(),
            IpAddr::V6(v6) => v6.to_bits().checked_sub(OWN_V6.to_bits() + 1)?,
        };
        locked(&self.0).in_order.get(usize::try_from(index).ok()?).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_addresses_and_no_other_address_has_a_name() {
        let names = Names::default();
        let first = names.addresses_for("a.test").unwrap();
        let second = names.addresses_for("b.test").unwrap();
        assert_eq!(names.addresses_for("a.test"), Some(first));
        assert_eq!(names.name_of(first.0.into()).as_deref(), Some("a.test"));
        assert_eq!(names.name_of(second.1.into()).as_deref(), Some("b.test"));
        for other in ["198.18.0.1", "198.18.0.4", "10.0.0.2", "2001:2::1", "2001:2:0:1::2"] {
            assert_eq!(names.name_of(other.parse().unwrap()), None, "{other}");
        }
    }

    #[test]
    fn addresses_never_leave_the_range() {
        let names = Names::default();
        let last = (0..).map_while(|n| names.addresses_for(&format!("n{n}.test"))).last().unwrap();
        assert_eq!(last.0, Ipv4Addr::new(198, 19, 255, 254));
        assert!(names.addresses_for("n0.test").is_some());
    }
}
