#[test]
fn greedy() {
    let tiles: Vec<_> = (0..600).map(|_| vec![1u8; 1 << 20]).collect();
    assert_eq!(tiles.len(), 600);
}

#[test]
fn modest() {
    let tile = vec![1u8; 24 << 20];
    assert_eq!(tile[0], 1);
}

#[test]
fn zooms() {
    let tile = vec![1u8; 16 << 20];
    let zoomed = tile.repeat(4);
    assert_eq!(zoomed.len(), 64 << 20);
}
