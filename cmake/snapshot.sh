#!/usr/bin/env bash
# Makes the given folder a git repository of the working tree, so that an installation from a git URL
# tests uncommitted changes too.
set -euo pipefail
mkdir -p "$1"
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cp -r CMakeLists.txt LICENSE README.md pyproject.toml .gitignore cmake include src "$1"
git=(git -C "$1" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false)
"${git[@]}" init --quiet --initial-branch=main
# Libraries that were built in place are no source.
"${git[@]}" add . ':!*.so'
"${git[@]}" commit --quiet --message=snapshot
