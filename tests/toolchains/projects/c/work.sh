#!/bin/sh
set -eu
make -j2 -s check
make -q total && echo "up to date"
