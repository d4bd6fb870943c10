//! Compiles the calls that go to the supervisor. The kernel compiles the result again at every start, so it is kept short.

use libc::{BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET, c_long};
use seccompiler::{BpfProgram, sock_filter};

use super::filter::{FOREIGN_CALLS, LAST_REVIEWED_CALL, NATIVE_ARCH};

const NUMBER: u32 = 0;
const ARCH: u32 = 4;

/// When a call goes to the supervisor. Arguments are numbered from zero.
#[derive(Clone, Copy)]
pub(super) enum When {
    Always,
    AnyBit { argument: u32, bits: u32 },
    Equals { argument: u32, value: u32 },
    NotNull { argument: u32 },
}

#[derive(Clone, Copy)]
enum To {
    Skip(usize),
    Supervisor,
    NoSuchCall,
    /// Whatever follows this program.
    Rest,
}

const NEXT: To = To::Skip(0);

enum Instruction {
    Load(u32),
    Jump { test: u32, value: u32, yes: To, no: To },
}

fn jump(test: u32, value: u32, yes: To, no: To) -> Instruction {
    Instruction::Jump { test, value, yes, no }
}

/// A program that ends without a verdict on the calls that it does not name.
pub(super) fn notifying(mut calls: Vec<(c_long, When)>) -> BpfProgram {
    calls.sort_unstable_by_key(|&(call, _)| call);
    let mut code = vec![
        Instruction::Load(ARCH),
        jump(BPF_JEQ, NATIVE_ARCH, NEXT, To::Supervisor),
        Instruction::Load(NUMBER),
        jump(BPF_JGE, FOREIGN_CALLS, To::Supervisor, NEXT),
        jump(BPF_JGT, LAST_REVIEWED_CALL, To::NoSuchCall, NEXT),
    ];
    let share_a_test = |one: &(c_long, When), next: &(c_long, When)| match (one, next) {
        ((call, When::Always), (next, When::Always)) => next - call <= 1,
        ((call, _), (next, _)) => call == next,
    };
    for run in calls.chunk_by(share_a_test) {
        let (lowest, highest) = (run[0].0 as u32, run[run.len() - 1].0 as u32);
        let is_always = run.iter().any(|(_, when)| matches!(when, When::Always));
        let mut body = vec![jump(BPF_JGE, lowest, if is_always { To::Supervisor } else { NEXT }, To::Rest)];
        body.extend(run.iter().filter(|_| !is_always).flat_map(|&(_, when)| test_of(when)));
        if let Some(Instruction::Jump { no, .. }) = body.last_mut() {
            *no = To::Rest;
        }
        code.push(jump(BPF_JGT, highest, To::Skip(body.len()), NEXT));
        code.extend(body);
    }
    code.push(jump(BPF_JGE, 0, To::Rest, To::Rest));
    assemble(&code)
}

/// Goes on to the next instruction unless the condition holds.
fn test_of(when: When) -> Vec<Instruction> {
    let half = |argument: u32, half: u32, test, value| {
        vec![Instruction::Load(16 + 8 * argument + 4 * half), jump(test, value, To::Supervisor, NEXT)]
    };
    match when {
        When::Always => Vec::new(),
        When::AnyBit { argument, bits } => half(argument, 0, BPF_JSET, bits),
        When::Equals { argument, value } => half(argument, 0, BPF_JEQ, value),
        When::NotNull { argument } => (0..2).flat_map(|which| half(argument, which, BPF_JGT, 0)).collect(),
    }
}

fn assemble(code: &[Instruction]) -> BpfProgram {
    let statement = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let assembled = code.iter().zip((0..code.len()).rev()).map(|(instruction, to_end)| {
        let distance = |to| match to {
            To::Skip(count) => count,
            To::Supervisor => to_end,
            To::NoSuchCall => to_end + 1,
            To::Rest => to_end + 2,
        };
        let offset = |to| u8::try_from(distance(to)).expect("the program has under 250 instructions");
        match *instruction {
            Instruction::Load(field) => statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, field),
            Instruction::Jump { test, value, yes, no } => {
                sock_filter { jt: offset(yes), jf: offset(no), ..statement(libc::BPF_JMP | test, value) }
            }
        }
    });
    let verdicts = [libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32];
    assembled.chain(verdicts.map(|verdict| statement(libc::BPF_RET, verdict))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The verdict, or `None` if the program runs off its end. `data` is a `seccomp_data` in words.
    fn interpret(program: &[sock_filter], data: &[u32]) -> Option<u32> {
        let (mut next, mut loaded) = (0, 0);
        while next != program.len() {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            let holds = match u32::from(code) ^ libc::BPF_JMP {
                BPF_JEQ => loaded == k,
                BPF_JGE => loaded >= k,
                BPF_JGT => loaded > k,
                BPF_JSET => loaded & k != 0,
                _ if u32::from(code) == libc::BPF_RET => return Some(k),
                _ => {
                    loaded = data[k as usize / 4];
                    continue;
                }
            };
            next += usize::from(if holds { jt } else { jf });
        }
        None
    }

    proptest! {
        #[test]
        fn exactly_the_named_calls_are_sent(
            named in prop::collection::vec((0..20 as c_long, 0..6u8, 0..6u32, 0..4u32), 0..30),
            halves in prop::collection::vec(0..4u32, 12),
        ) {
            let rule = |&(call, kind, argument, value): &(c_long, u8, u32, u32)| {
                let (low, high) = (halves[2 * argument as usize], halves[2 * argument as usize + 1]);
                match kind {
                    0 => ((call, When::AnyBit { argument, bits: value }), low & value != 0),
                    1 => ((call, When::Equals { argument, value }), low == value),
                    2 => ((call, When::NotNull { argument }), low | high != 0),
                    _ => ((call, When::Always), true),
                }
            };
            let (calls, holds): (Vec<_>, Vec<_>) = named.iter().map(rule).unzip();
            let program = notifying(calls.clone());
            let verdict = |number, arch| interpret(&program, &[&[number, arch, 0, 0], &halves[..]].concat());
            let sent = Some(libc::SECCOMP_RET_USER_NOTIF);
            for number in 0..22 {
                let is_sent = calls.iter().zip(&holds).any(|(&(call, _), &holds)| call == c_long::from(number) && holds);
                prop_assert_eq!(verdict(number, NATIVE_ARCH), sent.filter(|_| is_sent));
            }
            prop_assert_eq!((verdict(21, 3), verdict(FOREIGN_CALLS, NATIVE_ARCH)), (sent, sent));
            let missing = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
            prop_assert_eq!(verdict(LAST_REVIEWED_CALL + 1, NATIVE_ARCH), Some(missing));
        }
    }
}
