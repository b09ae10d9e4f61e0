//! Input: reads of what Catch2's XML reporter writes. Where they end does not change the cases, and
//! each case that starts has one end.

#![no_main]

use hostalloc_cli::fuzzing::catch2::{Case, Piece, Stream};
use hostalloc_cli::fuzzing::elements;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let reads = fuzz::reads(input);
    assert_eq!(follow(&reads), follow(&[&reads.concat()]));
});

fn follow(reads: &[&[u8]]) -> (Vec<String>, bool, bool) {
    let mut stream = Stream::default();
    let mut pieces = Vec::from_iter(reads.iter().flat_map(|read| stream.take(read)));
    let (has_begun, has_ended) = (stream.has_begun(), stream.has_ended());
    pieces.extend(stream.finish().err());
    let mut running = None;
    let texts = Vec::from_iter(pieces.into_iter().map(|piece| match piece {
        Piece::Head(text) => text,
        Piece::Start { name } => {
            assert_eq!(running.replace(name.clone()), None);
            name
        }
        Piece::End { name, element, .. } => {
            assert_eq!(running.take(), Some(name));
            elements(&element).for_each(|it| drop(Case::of(&it)));
            element
        }
    }));
    assert_eq!(running, None);
    (texts, has_begun, has_ended)
}
