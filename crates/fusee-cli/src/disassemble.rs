//! Machine code for this kind of processor, as text.

/// A function's instructions after their offsets. Its constants follow its one `ret`.
pub fn disassemble(code: &[u8]) -> String {
    let mut text = String::new();
    for (offset, instruction) in instructions(code) {
        text += &format!("{offset:6X}  {instruction}\n");
        if instruction == "ret" {
            break;
        }
    }
    text
}

#[cfg(target_arch = "x86_64")]
fn instructions(code: &[u8]) -> impl Iterator<Item = (u64, String)> {
    use iced_x86::{Decoder, DecoderOptions, FastFormatter};

    let mut formatter = FastFormatter::new();
    let style = formatter.options_mut();
    style.set_space_after_operand_separator(true);
    style.set_use_hex_prefix(true);
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().map(move |instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        (instruction.ip(), text)
    })
}

#[cfg(target_arch = "aarch64")]
fn instructions(code: &[u8]) -> impl Iterator<Item = (u64, String)> {
    use yaxpeax_arch::{Decoder, U8Reader};
    use yaxpeax_arm::armv8::a64::InstDecoder;

    (0..).step_by(4).zip(code.chunks(4)).map(|(offset, word)| {
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(word));
        (offset, decoded.map_or_else(|why| format!("({why})"), |found| found.to_string()))
    })
}
