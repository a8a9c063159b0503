#!/bin/sh
echo "$(cat "$@" | wc -w) words"
