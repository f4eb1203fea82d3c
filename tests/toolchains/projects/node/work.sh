#!/bin/sh
set -eu
export npm_config_registry="$REGISTRY"
npm install --silent @shop/greeting
npm ci --silent
npx greet
cat node_modules/@shop/greeting/built.txt
npm test | grep -E '^# (pass|fail)'
