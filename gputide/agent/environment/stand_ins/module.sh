#!/bin/sh
echo "[gputide: 'module $*' does nothing here; the project's own files say what to install]" >&2
