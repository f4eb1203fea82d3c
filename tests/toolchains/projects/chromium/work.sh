#!/bin/sh
set -eu
python3 render.py
