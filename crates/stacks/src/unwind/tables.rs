//! Reads a module's DWARF call frame information, as far as finding a caller needs.
//!
//! All of it is safe code over slices. What is malformed or unusual gives `None`.

use super::machine::{FP, SP};
use super::module::Module;
use super::rule::{Base, Place, Rule};

/// `DW_EH_PE_datarel | DW_EH_PE_sdata4`, which every linker uses for the index.
const INDEX_ENCODING: u8 = 0x3b;
const MOST_REMEMBERED: usize = 4;

/// How to find the caller of the instruction at `pc`.
#[inline(never)]
pub fn rule_at(module: &Module<'_>, pc: usize) -> Option<Rule> {
    let mut entry = Reader(module.bytes_from(find_entry(module, pc)?.1)?).record()?;
    let common = entry.address().wrapping_sub(entry.u32()? as usize);
    let common = Common::parse(Reader(module.bytes_from(common)?).record()?)?;
    let start = entry.pointer(common.pointer_encoding)?;
    let len = entry.pointer(common.pointer_encoding & 0x0f)?;
    let offset = pc.checked_sub(start).filter(|&offset| offset < len)?;
    if common.has_augmentation_data {
        entry.block()?;
    }
    let initial = common.run(common.instructions, Rule::UNKNOWN, u64::MAX)?;
    common.run(entry, initial, offset as u64)
}

/// The last function that starts at or before `pc`, and the address of its entry.
pub fn find_entry(module: &Module<'_>, pc: usize) -> Option<(usize, usize)> {
    let mut index = Reader(module.unwind_index()?);
    let base = index.address();
    let [1, section_encoding, count_encoding, INDEX_ENCODING] = index.array()? else {
        return None;
    };
    index.pointer(section_encoding)?;
    let count = index.pointer(count_encoding)?;
    let rows = index.0.as_chunks::<8>().0.get(..count)?;
    let column = |row: &[u8; 8], shift: u32| {
        base.wrapping_add_signed((u64::from_le_bytes(*row) >> shift) as i32 as isize)
    };
    let after = rows.partition_point(|row| column(row, 0) <= pc);
    let row = rows.get(after.checked_sub(1)?)?;
    Some((column(row, 0), column(row, 32)))
}

/// A common information entry.
struct Common<'a> {
    code_factor: u64,
    data_factor: i64,
    return_register: u64,
    pointer_encoding: u8,
    has_augmentation_data: bool,
    instructions: Reader<'a>,
}

impl<'a> Common<'a> {
    fn parse(mut record: Reader<'a>) -> Option<Self> {
        let (0, 1 | 3) = (record.u32()?, record.u8()?) else {
            return None;
        };
        let letters = record.take(record.0.iter().position(|&byte| byte == 0)? + 1)?;
        let mut common = Self {
            code_factor: record.unsigned()?,
            data_factor: record.signed()?,
            return_register: record.unsigned()?,
            pointer_encoding: 0,
            has_augmentation_data: letters.0.first() == Some(&b'z'),
            instructions: record,
        };
        if common.has_augmentation_data {
            let mut data = common.instructions.block()?;
            for letter in letters.0 {
                match letter {
                    b'R' => common.pointer_encoding = data.u8()?,
                    b'L' => _ = data.u8()?,
                    b'P' => _ = data.u8().and_then(|form| data.pointer(form & 0x0f))?,
                    _ => {}
                }
            }
        }
        Some(common)
    }

    /// Applies to `initial` the instructions for the first `offset` bytes of a function.
    fn run(&self, mut code: Reader<'_>, initial: Rule, offset: u64) -> Option<Rule> {
        let mut rule = initial;
        let mut remembered = [initial; MOST_REMEMBERED];
        let (mut depth, mut location) = (0, 0u64);
        let factored = |units: i64| units.wrapping_mul(self.data_factor);
        let saved = |units: i64| Place::new(Base::Cfa, factored(units));
        let restored = |register| match register {
            FP => initial.fp,
            _ => initial.return_address,
        };
        while let Some(operation) = code.u8() {
            let operand = u64::from(operation & 0x3f);
            let (mut advance, mut change) = (0, None);
            // The names are those of DWARF, without `DW_CFA_`.
            match operation {
                // nop, AARCH64_negate_ra_state
                0x00 | 0x2d => {}
                // advance_loc, advance_loc1, 2 and 4
                0x40..=0x7f => advance = operand,
                0x02 => advance = code.u8()?.into(),
                0x03 => advance = u16::from_le_bytes(code.array()?).into(),
                0x04 => advance = code.u32()?.into(),
                // offset, offset_extended, offset_extended_sf
                0x80..=0xbf => change = Some((operand, saved(code.unsigned()? as i64))),
                0x05 => change = Some((code.unsigned()?, saved(code.unsigned()? as i64))),
                0x11 => change = Some((code.unsigned()?, saved(code.signed()?))),
                // restore, restore_extended
                0xc0..=0xff => change = Some((operand, restored(operand))),
                0x06 => change = Some(code.unsigned().map(|it| (it, restored(it)))?),
                // undefined, same_value
                0x07 => change = Some((code.unsigned()?, Place::LOST)),
                0x08 => change = Some((code.unsigned()?, Place::UNCHANGED)),
                // register, val_offset, val_offset_sf
                0x09 | 0x14 | 0x15 => {
                    change = Some((code.unsigned()?, code.unsigned().map(|_| Place::LOST)?));
                }
                // expression, val_expression
                0x10 | 0x16 => {
                    let register = code.unsigned()?;
                    let place = expression(code.block()?, &[]).filter(|_| operation == 0x10);
                    change = Some((register, place.unwrap_or(Place::LOST)));
                }
                // remember_state, restore_state
                0x0a => (*remembered.get_mut(depth)?, depth) = (rule, depth + 1),
                0x0b => (rule, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1),
                // def_cfa, def_cfa_sf, def_cfa_register
                0x0c | 0x12 | 0x0d => {
                    let base = base_of(code.unsigned()?);
                    let offset = match operation {
                        0x0c => code.unsigned()? as i64,
                        0x12 => factored(code.signed()?),
                        _ => rule.cfa.offset.into(),
                    };
                    (rule.cfa, rule.cfa_is_stored) = (Place::new(base, offset), false);
                }
                // def_cfa_offset, def_cfa_offset_sf
                0x0e => rule.cfa = Place::new(rule.cfa.base, code.unsigned()? as i64),
                0x13 => rule.cfa = Place::new(rule.cfa.base, factored(code.signed()?)),
                // def_cfa_expression
                0x0f => {
                    const DW_OP_DEREF: u8 = 0x06;
                    rule.cfa = expression(code.block()?, &[DW_OP_DEREF]).unwrap_or(Place::LOST);
                    rule.cfa_is_stored = true;
                }
                // GNU_args_size
                0x2e => _ = code.unsigned()?,
                _ => return None,
            }
            match change {
                Some((FP, place)) => rule.fp = place,
                Some((it, place)) if it == self.return_register => rule.return_address = place,
                _ => {}
            }
            location = location.saturating_add(advance.saturating_mul(self.code_factor));
            if location > offset {
                break;
            }
        }
        Some(rule)
    }
}

fn base_of(register: u64) -> Base {
    match register {
        SP => Base::Sp,
        FP => Base::Fp,
        _ => Base::Lost,
    }
}

/// A register and an offset, followed by `rest`. Signal frames and realigned stacks use this form.
fn expression(mut code: Reader<'_>, rest: &[u8]) -> Option<Place> {
    const DW_OP_BREG0: u8 = 0x70;

    let base = base_of(code.u8()?.checked_sub(DW_OP_BREG0)?.into());
    let place = Place::new(base, code.signed()?);
    (code.0 == rest).then_some(place)
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    fn take(&mut self, len: usize) -> Option<Self> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(len)?;
        Some(Self(taken))
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.0.first_chunk().copied()
    }

    fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A LEB128 number, and how many bits it was given.
    fn variable(&mut self) -> Option<(u64, u32)> {
        let (mut value, mut bits) = (0, 0);
        loop {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f).checked_shl(bits)?;
            bits += 7;
            if byte < 0x80 {
                return Some((value, bits));
            }
        }
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.variable()?.0)
    }

    fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.variable()?;
        let spare = u64::BITS.saturating_sub(bits);
        Some((value << spare) as i64 >> spare)
    }

    fn block(&mut self) -> Option<Self> {
        let len = self.unsigned()?;
        self.take(len as usize)
    }

    fn record(&mut self) -> Option<Self> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    /// A value in one of the `DW_EH_PE_` encodings: absolute, or relative to its own address.
    fn pointer(&mut self, encoding: u8) -> Option<usize> {
        let base = match encoding & 0xf0 {
            0x00 => 0,
            0x10 => self.address(),
            _ => return None,
        };
        let value = match encoding & 0x0f {
            0x00 | 0x04 | 0x0c => usize::from_le_bytes(self.array()?),
            0x03 => self.u32()? as usize,
            0x0b => self.u32()? as i32 as usize,
            _ => return None,
        };
        Some(base.wrapping_add(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn junk_instructions_never_panic() {
        let mut random = 1;
        let mut understood = 0;
        for round in 0..20_000 {
            let bytes: [u8; 24] = std::array::from_fn(|_| {
                random = crate::mix(random, round);
                random as u8 & if round % 2 == 0 { 0xff } else { 0x8f }
            });
            let common = Common {
                code_factor: random,
                data_factor: random as i64,
                return_register: 16,
                pointer_encoding: 0,
                has_augmentation_data: false,
                instructions: Reader(&[]),
            };
            let rule = common.run(Reader(&bytes), Rule::UNKNOWN, u64::MAX);
            understood += usize::from(rule.is_some());
            Common::parse(Reader(&[b"\0\0\0\0\x01zPLR\0", &bytes[..]].concat()));
        }
        assert!(understood > 100, "{understood}");
    }
}
