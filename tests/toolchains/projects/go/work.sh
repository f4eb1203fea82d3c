#!/bin/sh
set -eu
go build -o shop .
./shop
go run .
go test ./... | cut -f1,2
gofmt -l .
