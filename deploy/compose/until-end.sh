#!/bin/sh
# until-end.sh COMMAND...
# Compose cannot end one service with another. So the trainer marks the end of its run in a shared
# volume, and this then stops COMMAND with status 0, which lets `docker compose up` return.
"$@" &
service=$!
trap 'kill "$service"' TERM INT

while kill -0 "$service" 2>/dev/null; do
  if [ -e /state/ended ]; then
    kill "$service"
    wait "$service" 2>/dev/null
    exit 0
  fi
  sleep 1
done
wait "$service"
