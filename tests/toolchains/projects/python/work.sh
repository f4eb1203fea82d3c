#!/bin/sh
set -eu
python3 -m venv --system-site-packages .venv
.venv/bin/pip install -q --index-url "$REGISTRY/simple" greeting
.venv/bin/greet
.venv/bin/pip freeze --local
.venv/bin/python -m pytest -q | grep -o '[0-9]* passed'
.venv/bin/pip uninstall -qy greeting
ls .venv/bin
