#!/bin/sh
set -eu
git add .
git commit -qm "Start"
git switch -qc prices
mkdir src
echo 10 >src/price
git add src
git commit -qm "Add a price"
git switch -q main
echo two >>notes.txt
git stash -q
git stash pop -q
git commit -qam "Add a note"
git rebase -q main prices
git mv src lib
git commit -qm "Rename"
git switch -q main
git merge -q --no-ff --no-edit prices
git tag v1
git gc -q
git fsck --no-dangling
git clone -q . "$HOME/clone"
git -C "$HOME/clone" log --topo-order --format=%s
git grep -n two
git diff --stat v1~1
git status --short
git rev-parse 'HEAD^{tree}'
