pub fn tokenize(text: &str) -> Vec<u8> {
    text.as_bytes().repeat(5 << 20)
}
