//! What each instruction means, by the PTX ISA, and how a thread runs them.

use crate::Result;
use crate::memory::Memory;

#[derive(Clone, Copy)]
pub enum Value {
    Register(usize),
    Number(u64),
}

/// The first registers. An entry's parameters follow them.
pub const SPECIAL_REGISTERS: [&str; 3] = ["%ctaid.x", "%ntid.x", "%tid.x"];

type Function = fn([u64; 3]) -> u64;
/// A base and an offset.
pub type Address = (Value, u64);

pub enum Action {
    Compute {
        to: usize,
        function: Function,
        operands: [Value; 3],
    },
    Load {
        to: usize,
        from: Address,
        size: u64,
        coherent: bool,
    },
    Store {
        to: Address,
        from: Value,
    },
    /// To the label with that index in the list.
    Branch {
        index: Value,
        labels: Vec<usize>,
    },
    Return,
}

pub struct Instruction {
    pub guard: Option<usize>,
    pub action: Action,
}

pub struct Entry {
    pub n_parameters: usize,
    pub n_registers: usize,
    pub instructions: Vec<Instruction>,
    /// The instruction after each label.
    pub labels: Vec<usize>,
}

/// The kinds of an instruction's result and operands, and its function of their bits.
///
/// The kinds are `p`redicate, 32-bit `w`ord, 64-bit `u`nsigned, `f`loat, and any 64 `b`its.
pub fn arithmetic(opcode: &str) -> Option<(&'static str, Function)> {
    let meaning: (_, Function) = match opcode {
        "mov.u32" => ("ww", |[a, ..]| a),
        "mov.u64" | "cvta.to.global.u64" => ("uu", |[a, ..]| a),
        "mov.f64" => ("ff", |[a, ..]| a),
        "mov.b64" => ("bb", |[a, ..]| a),
        "cvt.u64.u32" => ("uw", |[a, ..]| a),
        "cvt.rn.f64.u64" => ("fu", |[a, ..]| (a as f64).to_bits()),
        "add.u64" => ("uuu", |[a, b, _]| a.wrapping_add(b)),
        "sub.u64" => ("uuu", |[a, b, _]| a.wrapping_sub(b)),
        "div.u64" => ("uuu", |[a, b, _]| a / b),
        "rem.u64" => ("uuu", |[a, b, _]| a % b),
        "mad.lo.u64" => ("uuuu", |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        "mad.wide.u32" => ("uwwu", |[a, b, c]| (a * b).wrapping_add(c)),
        "and.b64" => ("bbb", |[a, b, _]| a & b),
        "shl.b64" => ("bbw", |[a, b, _]| a.unbounded_shl(b as u32)),
        "shr.u64" => ("uuw", |[a, b, _]| a.unbounded_shr(b as u32)),
        "setp.lt.u64" => ("puu", |[a, b, _]| (a < b).into()),
        "setp.ge.u64" => ("puu", |[a, b, _]| (a >= b).into()),
        "setp.ne.u64" => ("puu", |[a, b, _]| (a != b).into()),
        "setp.lt.f64" => ("pff", |[a, b, _]| (real(a) < real(b)).into()),
        "setp.le.f64" => ("pff", |[a, b, _]| (real(a) <= real(b)).into()),
        "setp.eq.f64" => ("pff", |[a, b, _]| (real(a) == real(b)).into()),
        "selp.f64" => ("fffp", |[a, b, c]| if c == 1 { a } else { b }),
        "neg.f64" => ("ff", |[a, ..]| bits(-real(a))),
        "abs.f64" => ("ff", |[a, ..]| bits(real(a).abs())),
        "sqrt.rn.f64" => ("ff", |[a, ..]| bits(real(a).sqrt())),
        "add.rn.f64" => ("fff", |[a, b, _]| bits(real(a) + real(b))),
        "sub.rn.f64" => ("fff", |[a, b, _]| bits(real(a) - real(b))),
        "mul.rn.f64" => ("fff", |[a, b, _]| bits(real(a) * real(b))),
        "div.rn.f64" => ("fff", |[a, b, _]| bits(real(a) / real(b))),
        "fma.rn.f64" => ("ffff", |[a, b, c]| bits(real(a).mul_add(real(b), real(c)))),
        _ => return None,
    };
    Some(meaning)
}

fn real(bits: u64) -> f64 {
    f64::from_bits(bits)
}

/// A program may not rely on the sign or payload of a NaN, so these differ from the CPU's.
fn bits(real: f64) -> u64 {
    if real.is_nan() { u64::MAX >> 1 } else { real.to_bits() }
}

pub struct Launch<'a> {
    pub blocks: u32,
    pub threads: u32,
    pub arguments: &'a [u64],
    /// Whether every stored number is slightly off.
    pub miscomputes: bool,
}

impl Entry {
    pub fn launch(&self, launch: &Launch, memory: &mut Memory) -> Result<()> {
        memory.begin_launch();
        // Each value comes with the thread that set it.
        let mut registers = vec![(u32::MAX, 0); self.n_registers];
        (0..launch.blocks * launch.threads).try_for_each(|thread| {
            let special = [thread / launch.threads, launch.threads, thread % launch.threads];
            let given = special.map(u64::from).into_iter().chain(launch.arguments.iter().copied());
            registers.iter_mut().zip(given).for_each(|(to, value)| *to = (thread, value));
            self.run(launch, thread, &mut registers, memory)
        })
    }

    fn run(
        &self, launch: &Launch, thread: u32, registers: &mut [(u32, u64)], memory: &mut Memory,
    ) -> Result<()> {
        let mut next = 0;
        while let Some(Instruction { guard, action }) = self.instructions.get(next) {
            next += 1;
            let get = |value| match value {
                Value::Number(number) => Ok(number),
                Value::Register(index) if registers[index].0 == thread => Ok(registers[index].1),
                Value::Register(_) => Err("a register is uninitialised"),
            };
            let locate = |(base, offset): Address| get(base).map(|base| base.wrapping_add(offset));
            if get(guard.map_or(Value::Number(1), Value::Register))? == 0 {
                continue;
            }
            match *action {
                Action::Compute { to, function, operands: [a, b, c] } => {
                    registers[to] = (thread, function([get(a)?, get(b)?, get(c)?]));
                }
                Action::Load { to, from, size, coherent } => {
                    registers[to] = (thread, memory.read(thread, locate(from)?, size, coherent)?);
                }
                Action::Store { to, from } => {
                    let value = get(from)?;
                    let wrong = launch.miscomputes.then(|| bits(real(value) * (1.0 + 1e-7)));
                    memory.write(thread, locate(to)?, wrong.unwrap_or(value))?;
                }
                Action::Branch { index, ref labels } => {
                    let label = labels.get(get(index)? as usize).ok_or("a branch has no target")?;
                    next = self.labels[*label];
                }
                Action::Return => break,
            }
        }
        Ok(())
    }
}
