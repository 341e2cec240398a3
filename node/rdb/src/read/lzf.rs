//! Expands LZF: runs of literal bytes and references back into the output.

/// Appends exactly `len` bytes to `out`, or fails. Memory follows the input, not the declared `len`.
pub(super) fn expand(mut input: &[u8], len: usize, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    while let Some(&control) = input.split_off_first() {
        let run = usize::from(control >> 5);
        let low_bits = usize::from(control & 0x1F);
        if run == 0 {
            out.extend_from_slice(input.split_off(..low_bits + 1)?);
        } else {
            let extra = if run == 7 { usize::from(*input.split_off_first()?) } else { 0 };
            let distance = (low_bits << 8 | usize::from(*input.split_off_first()?)) + 1;
            let from = out.len().checked_sub(distance).filter(|&from| from >= start)?;
            // A reference may overlap what it produces, which repeats the pattern.
            let end = out.len() + run + extra + 2;
            while out.len() < end {
                out.extend_from_within(from..from + (out.len() - from).min(end - out.len()));
            }
        }
        if out.len() - start > len {
            return None;
        }
    }
    (out.len() - start == len).then_some(())
}
