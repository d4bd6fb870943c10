//! Compiles rules into a seccomp program. At every start the kernel compiles that again and runs it for each
//! call number, so it is a short binary search.

use std::collections::BTreeMap;

use libc::{BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET, c_long, sock_filter};

use super::filter::{FOREIGN_CALLS, LAST_REVIEWED_CALL, NATIVE_ARCH};

const NUMBER: u32 = 0;
const ARCH: u32 = 4;

/// When a rule holds. Arguments are numbered from zero. Only a pointer is compared in full, as the kernel
/// reads the low half of the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum When {
    Always,
    AnyBit { argument: u32, bits: u32 },
    Equals { argument: u32, value: u32 },
    NotNull { argument: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Allow,
    Supervise,
    /// The call fails as on a kernel that lacks it.
    Refuse,
}

/// In the order of [`Verdict`].
const RETURNED: [u32; 3] =
    [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32];

pub(super) type Rule = (c_long, When, Verdict);

/// The rules of all calls from this number up to the next span's.
type Span = (u32, Vec<(When, Verdict)>);

#[derive(Clone, Copy)]
enum To {
    Skip(usize),
    End(Verdict),
}

const NEXT: To = To::Skip(0);

enum Instruction {
    Load(u32),
    Jump { test: u32, value: u32, yes: To, no: To },
}

fn jump(test: u32, value: u32, yes: To, no: To) -> Instruction {
    Instruction::Jump { test, value, yes, no }
}

/// A call's first rule that holds decides. A call with none is allowed.
pub(super) fn compile(rules: impl IntoIterator<Item = Rule>) -> Vec<sock_filter> {
    let mut starts = BTreeMap::from([
        (0, Vec::new()),
        (LAST_REVIEWED_CALL + 1, vec![(When::Always, Verdict::Refuse)]),
        (FOREIGN_CALLS, vec![(When::Always, Verdict::Supervise)]),
    ]);
    for (call, when, verdict) in rules {
        starts.entry(call as u32).or_default().push((when, verdict));
        starts.entry(call as u32 + 1).or_default();
    }
    let mut spans = Vec::from_iter(starts);
    spans.dedup_by(|span, previous| span.1 == previous.1);
    let mut code = vec![
        Instruction::Load(ARCH),
        jump(BPF_JEQ, NATIVE_ARCH, NEXT, To::End(Verdict::Supervise)),
        Instruction::Load(NUMBER),
    ];
    code.extend(search(&spans).1);
    assemble(&code)
}

/// Where to jump for a number in these spans, and the code that must follow that jump.
fn search(spans: &[Span]) -> (To, Vec<Instruction>) {
    if let [(_, rules)] = spans {
        return decide(rules);
    }
    let (lower, higher) = spans.split_at(spans.len() / 2);
    let ((below, lower_code), (above, higher_code)) = (search(lower), search(higher));
    let above = if higher_code.is_empty() { above } else { To::Skip(lower_code.len()) };
    let choice = jump(BPF_JGE, higher[0].0, above, below);
    (NEXT, [choice].into_iter().chain(lower_code).chain(higher_code).collect())
}

fn decide(rules: &[(When, Verdict)]) -> (To, Vec<Instruction>) {
    let (mut code, mut otherwise) = (Vec::new(), Verdict::Allow);
    for &(when, verdict) in rules {
        let mut half = |argument: u32, half: u32, test, value| {
            code.push(Instruction::Load(16 + 8 * argument + 4 * half));
            code.push(jump(test, value, To::End(verdict), NEXT));
        };
        match when {
            When::AnyBit { argument, bits } => half(argument, 0, BPF_JSET, bits),
            When::Equals { argument, value } => half(argument, 0, BPF_JEQ, value),
            When::NotNull { argument } => (0..2).for_each(|which| half(argument, which, BPF_JGT, 0)),
            When::Always => {
                otherwise = verdict;
                break;
            }
        }
    }
    let Some(Instruction::Jump { no, .. }) = code.last_mut() else { return (To::End(otherwise), code) };
    *no = To::End(otherwise);
    (NEXT, code)
}

fn assemble(code: &[Instruction]) -> Vec<sock_filter> {
    let statement = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let assembled = code.iter().zip((0..code.len()).rev()).map(|(instruction, to_end)| {
        let distance = |to| match to {
            To::Skip(count) => count,
            To::End(verdict) => to_end + verdict as usize,
        };
        let offset = |to| u8::try_from(distance(to)).expect("the program has under 250 instructions");
        match *instruction {
            Instruction::Load(field) => statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, field),
            Instruction::Jump { test, value, yes, no } => {
                sock_filter { jt: offset(yes), jf: offset(no), ..statement(libc::BPF_JMP | test, value) }
            }
        }
    });
    assembled.chain(RETURNED.map(|verdict| statement(libc::BPF_RET, verdict))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `data` is a `seccomp_data` in words.
    fn interpret(program: &[sock_filter], data: &[u32]) -> u32 {
        let (mut next, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            let holds = match u32::from(code) ^ libc::BPF_JMP {
                BPF_JEQ => loaded == k,
                BPF_JGE => loaded >= k,
                BPF_JGT => loaded > k,
                BPF_JSET => loaded & k != 0,
                _ if u32::from(code) == libc::BPF_RET => return k,
                _ => {
                    loaded = data[k as usize / 4];
                    continue;
                }
            };
            next += usize::from(if holds { jt } else { jf });
        }
    }

    proptest! {
        #[test]
        fn the_first_rule_that_holds_decides(
            named in prop::collection::vec((0..20 as c_long, 0..6u8, 0..6u32, 0..4u32, 0..3usize), 0..30),
            halves in prop::collection::vec(0..4u32, 12),
        ) {
            let (allowed, sent, missing) = (0x7fff_0000, 0x7fc0_0000, 0x0005_0000 | libc::ENOSYS as u32);
            let verdicts = [(Verdict::Allow, allowed), (Verdict::Supervise, sent), (Verdict::Refuse, missing)];
            let rule = |&(call, kind, argument, value, verdict): &(c_long, u8, u32, u32, usize)| {
                let (low, high) = (halves[2 * argument as usize], halves[2 * argument as usize + 1]);
                let (when, holds) = match kind {
                    0 => (When::AnyBit { argument, bits: value }, low & value != 0),
                    1 => (When::Equals { argument, value }, low == value),
                    2 => (When::NotNull { argument }, low | high != 0),
                    _ => (When::Always, true),
                };
                ((call, when, verdicts[verdict].0), holds.then_some((call, verdicts[verdict].1)))
            };
            let (rules, holding): (Vec<_>, Vec<_>) = named.iter().map(rule).unzip();
            let program = compile(rules);
            let verdict = |number, arch| interpret(&program, &[&[number, arch, 0, 0], &halves[..]].concat());
            for number in (0..22).chain([LAST_REVIEWED_CALL]) {
                let first = holding.iter().flatten().find(|(call, _)| *call == c_long::from(number));
                prop_assert_eq!(verdict(number, NATIVE_ARCH), first.map_or(allowed, |&(_, verdict)| verdict));
            }
            prop_assert_eq!(verdict(21, 3), sent);
            let beyond = [LAST_REVIEWED_CALL + 1, FOREIGN_CALLS - 1, FOREIGN_CALLS, u32::MAX];
            prop_assert_eq!(beyond.map(|number| verdict(number, NATIVE_ARCH)), [missing, missing, sent, sent]);
        }
    }
}
