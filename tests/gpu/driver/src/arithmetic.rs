//! What each instruction on registers means, by the PTX ISA.

use crate::memory::SHARED_WINDOW;

pub type Function = fn([u64; 3]) -> u64;

/// The kinds of an instruction's result and operands, and its function of their bits.
///
/// The kinds are `p`redicate, 32-bit `w`ord, 64-bit `u`nsigned, `f`loat, and any 64 `b`its.
pub fn meaning(opcode: &str) -> Option<(&'static str, Function)> {
    let meaning: (_, Function) = match opcode {
        "mov.u32" => ("ww", |[a, ..]| a),
        "mov.u64" | "cvta.to.global.u64" | "cvta.global.u64" => ("uu", |[a, ..]| a),
        "mov.f64" => ("ff", |[a, ..]| a),
        "mov.b64" => ("bb", |[a, ..]| a),
        "cvt.u64.u32" => ("uw", |[a, ..]| a),
        "cvt.rn.f64.u64" => ("fu", |[a, ..]| (a as f64).to_bits()),
        "add.u64" => ("uuu", |[a, b, _]| a.wrapping_add(b)),
        "sub.u64" => ("uuu", |[a, b, _]| a.wrapping_sub(b)),
        "min.u64" => ("uuu", |[a, b, _]| a.min(b)),
        "mul.lo.u64" => ("uuu", |[a, b, _]| a.wrapping_mul(b)),
        "cvta.shared.u64" => ("uu", |[a, ..]| a.wrapping_add(SHARED_WINDOW)),
        "cvt.u32.u64" => ("wu", |[a, ..]| word(a)),
        "add.u32" => ("www", |[a, b, _]| word(a + b)),
        "sub.u32" => ("www", |[a, b, _]| word(a.wrapping_sub(b))),
        "mul.lo.u32" => ("www", |[a, b, _]| word(a * b)),
        "mad.lo.u32" => ("wwww", |[a, b, c]| word(a * b + c)),
        "div.u32" => ("www", |[a, b, _]| a / b),
        "min.u32" => ("www", |[a, b, _]| a.min(b)),
        "and.b32" => ("www", |[a, b, _]| a & b),
        "shr.u32" => ("www", |[a, b, _]| a.unbounded_shr(b as u32)),
        "mul.wide.u32" => ("uww", |[a, b, _]| a * b),
        "selp.u64" => ("uuup", |[a, b, c]| if c == 1 { a } else { b }),
        "setp.lt.u32" => ("pww", |[a, b, _]| (a < b).into()),
        "setp.ge.u32" => ("pww", |[a, b, _]| (a >= b).into()),
        "setp.eq.u32" => ("pww", |[a, b, _]| (a == b).into()),
        "setp.ne.u32" => ("pww", |[a, b, _]| (a != b).into()),
        "mad.lo.u64" => ("uuuu", |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        "mad.wide.u32" => ("uwwu", |[a, b, c]| (a * b).wrapping_add(c)),
        "and.b64" => ("bbb", |[a, b, _]| a & b),
        "shl.b64" => ("bbw", |[a, b, _]| a.unbounded_shl(b as u32)),
        "shr.u64" => ("uuw", |[a, b, _]| a.unbounded_shr(b as u32)),
        "setp.ge.u64" => ("puu", |[a, b, _]| (a >= b).into()),
        "setp.ne.u64" => ("puu", |[a, b, _]| (a != b).into()),
        "setp.lt.f64" => ("pff", |[a, b, _]| (real(a) < real(b)).into()),
        "setp.le.f64" => ("pff", |[a, b, _]| (real(a) <= real(b)).into()),
        "setp.eq.f64" => ("pff", |[a, b, _]| (real(a) == real(b)).into()),
        "setp.neu.f64" => ("pff", |[a, b, _]| (real(a) != real(b)).into()),
        "rcp.rn.f64" => ("ff", |[a, ..]| bits(1.0 / real(a))),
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

fn word(bits: u64) -> u64 {
    bits & u64::from(u32::MAX)
}

pub fn real(bits: u64) -> f64 {
    f64::from_bits(bits)
}

/// A program may not rely on the sign or payload of a NaN, so these differ from the CPU's.
pub fn bits(real: f64) -> u64 {
    if real.is_nan() { u64::MAX >> 1 } else { real.to_bits() }
}
