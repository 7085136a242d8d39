#!/bin/sh
# Remakes the built-in demo from a vanilla run of examples/route. It is run by go generate.
set -eu
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
go run ../route --arms vanilla --steps 9 --out-dir "$out"
(cd "$out/vanilla-1" && rm -rf .lock resume.safetensors result.json ablated)
rm -rf demo
cp -R "$out/vanilla-1" demo
