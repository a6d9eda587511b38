//! Reads from a program's ELF headers whether it needs a dynamic loader.

const MAGIC_64_BIT_LITTLE_ENDIAN: &[u8] = b"\x7fELF\x02\x01";
const MACHINE: usize = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
const PT_INTERP: usize = 3;

pub struct Program {
    /// The loader's path; none for a static program.
    pub loader: Option<String>,
}

impl Program {
    /// Returns `None` unless it is a program for this machine.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let number = |within: &[u8], at: usize, width: usize| {
            Some(within.get(at..at + width)?.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
        };
        if !bytes.starts_with(MAGIC_64_BIT_LITTLE_ENDIAN) || number(bytes, 18, 2)? != MACHINE {
            return None;
        }
        let (table, size, count) = (bytes.get(number(bytes, 32, 8)?..)?, number(bytes, 54, 2)?, number(bytes, 56, 2)?);
        for index in 0..count {
            let header = table.get(index * size..)?;
            if number(header, 0, 4)? == PT_INTERP {
                let path = std::ffi::CStr::from_bytes_until_nul(bytes.get(number(header, 8, 8)?..)?).ok()?;
                return Some(Self { loader: Some(path.to_str().ok()?.into()) });
            }
        }
        Some(Self { loader: None })
    }
}
