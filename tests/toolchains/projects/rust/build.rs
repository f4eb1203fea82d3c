fn main() {
    println!("cargo:rustc-env=CURRENCY=EUR");
}
