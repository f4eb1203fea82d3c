#!/bin/sh
set -eu
cc -shared -fPIC -o no_ipv6.so no_ipv6.c
python3 render.py
