#!/bin/sh
set -eu
cargo run -q --offline
cargo test -q --offline | grep -o '[0-9]* passed'
