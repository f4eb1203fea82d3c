fn total(count: u32) -> u32 {
    std::thread::spawn(move || count * 21).join().unwrap()
}

fn main() {
    println!("{} {}", total(2), env!("CURRENCY"));
}

#[test]
fn totals() {
    assert_eq!(total(1), 21);
}
