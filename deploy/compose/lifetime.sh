#!/bin/sh
# lifetime.sh lead|follow COMMAND...
# Compose cannot end one service with another. So the leader marks its success in a shared volume,
# and the followers then stop with status 0, which lets `docker compose up` return.
role=$1 over=/state/over
shift

"$@" &
service=$!
trap 'kill "$service"' TERM INT

while kill -0 "$service" 2>/dev/null; do
  if [ "$role" = follow ] && [ -e "$over" ]; then
    kill "$service"
    wait "$service" 2>/dev/null
    exit 0
  fi
  sleep 1
done

wait "$service" || exit
if [ "$role" = lead ]; then touch "$over"; fi
