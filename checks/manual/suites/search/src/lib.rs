pub mod index;
pub mod model;
pub mod tokens;

#[test]
fn builds() {
    let tokens = tokens::tokenize("word");
    let mut index = index::Index::default();
    for _ in 0..13 {
        index.insert(10);
    }
    assert!(!tokens.is_empty());
}

#[test]
fn ranks() {
    let scores = vec![1u8; 10 << 20];
    assert_eq!(scores[0], model::MODEL[0]);
}

#[test]
fn parses() {
    assert_eq!("7".parse(), Ok(7));
}
