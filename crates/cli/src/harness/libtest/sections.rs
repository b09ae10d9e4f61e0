//! What libtest prints after its last test: the captured output, lists of names, and the totals.

use memchr::memmem;

const TOTALS: &[u8] = b"\ntest result: ";

pub struct Closing<'a> {
    /// What came ahead of libtest's own words.
    pub before: &'a [u8],
    pub outputs: Vec<(String, &'a [u8])>,
    /// What followed the totals. `None` if there were none.
    pub after: Option<&'a [u8]>,
}

/// `heading` follows a test's name above its output, and `test_of` says which test has that name.
pub fn split<'a>(
    text: &'a [u8],
    heading: &str,
    test_of: &dyn Fn(&str) -> Option<String>,
) -> Closing<'a> {
    let totals = memmem::rfind(text, TOTALS);
    let mut closing = Closing {
        before: &text[..totals.unwrap_or(text.len())],
        outputs: Vec::new(),
        after: totals.map(|at| {
            memmem::find(&text[at..], b"\n\n").map_or(&[][..], |end| &text[at + end + 2..])
        }),
    };
    // The test that a line names, and the length of that line with the newlines around it.
    let named_at = |text: &[u8]| {
        let line = text
            .strip_prefix(b"\n---- ")?
            .split(|&byte| byte == b'\n')
            .next()?;
        let test = test_of(str::from_utf8(line).ok()?.strip_suffix(heading)?)?;
        Some((test, line.len() + "\n---- \n".len()))
    };
    // Each title comes once above the outputs, and once above the names.
    for title in ["\nfailures:\n", "\nsuccesses:\n"].map(str::as_bytes) {
        let text = closing.before;
        let opens = |&at: &usize| {
            let rest = &text[at + title.len()..];
            rest.starts_with(title) || named_at(rest).is_some()
        };
        let Some(start) = memmem::find_iter(text, title).find(opens) else {
            continue;
        };
        closing.before = &text[..start];
        let body = &text[start + title.len()..];
        let Some(names) = memmem::rfind(body, title).filter(|_| totals.is_some()) else {
            continue;
        };
        let body = &body[..names.saturating_sub(1)];
        let heads =
            memmem::find_iter(body, "\n---- ").filter_map(|at| Some((at, named_at(&body[at..])?)));
        let mut end = body.len();
        for (at, (test, length)) in Vec::from_iter(heads).into_iter().rev() {
            closing
                .outputs
                .push((test, &body[(at + length).min(end)..end]));
            end = at;
        }
    }
    closing.outputs.reverse();
    closing
}
