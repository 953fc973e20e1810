#!/usr/bin/env bash
# A tour of Paddock's API with curl; python3 reads the JSON.
# Set PADDOCK_URL and PADDOCK_API_KEY. It exits non-zero if an answer is not as expected.
set -euo pipefail
shopt -s inherit_errexit
: "${PADDOCK_URL:?set it to the server, such as http://127.0.0.1:7480}" "${PADDOCK_API_KEY:?set it to an API key}"

work=$(mktemp -d)
sandboxes=()

# api METHOD PATH [CURL OPTION...]. The key goes in through a pipe, so that ps does not show it.
api() {
  curl --silent --show-error --fail-with-body --max-time 360 --request "$1" "${PADDOCK_URL%/}$2" \
    --header @<(echo "Authorization: Bearer $PADDOCK_API_KEY") "${@:3}"
}

# call METHOD PATH [JSON] prints the reply, or shows the problem and fails.
call() {
  local reply
  if ! reply=$(api "$1" "$2" --header 'Prefer: wait=300' ${3:+--header 'Content-Type: application/json' --data "$3"}); then
    echo "$1 $2: $reply" >&2
    return 1
  fi
  echo "$reply"
}

# field KEY... prints one value of the JSON on standard input.
field() {
  python3 -c '
import json, sys
value = json.load(sys.stdin)
for key in sys.argv[1:]:
    value = value[int(key) if isinstance(value, list) else key]
print(value)' "$@"
}

# operate METHOD PATH [JSON] makes a lifecycle call, and prints its operation once that has succeeded.
operate() {
  local operation
  operation=$(call "$@")
  while true; do
    case $(field state <<<"$operation") in
      succeeded) echo "$operation" && return ;;
      pending | running) operation=$(call GET "/v1/operations/$(field id <<<"$operation")") ;;
      *) echo "$1 $2: $operation" >&2 && return 1 ;;
    esac
  done
}

# expect WHAT GOT WANT
expect() {
  if [[ $2 != "$3" ]]; then
    echo "$1: got '$2', want '$3'" >&2
    exit 1
  fi
  echo "ok: $1"
}

clean_up() {
  for id in "${sandboxes[@]}"; do api DELETE "/v1/sandboxes/$id" >/dev/null || true; done
  rm -r "$work"
}
trap clean_up EXIT

# Create a sandbox.
operation=$(operate POST /v1/sandboxes '{"labels": {"example": "curl"}}')
sandbox=$(field sandbox_id <<<"$operation")
sandboxes+=("$sandbox")
expect create "$(call GET "/v1/sandboxes/$sandbox" | field state)" running

# Run a command.
expect exec "$(call POST "/v1/sandboxes/$sandbox/exec" '{"command": "echo $((6 * 7))"}' | field stdout)" 42

# Send a file, change it in the sandbox, and fetch the result.
echo hello >"$work/in.txt"
expect upload "$(api PUT "/v1/sandboxes/$sandbox/files?path=in.txt" --upload-file "$work/in.txt" | field size)" 6
call POST "/v1/sandboxes/$sandbox/exec" '{"command": "tr a-z A-Z < in.txt > out.txt"}' >/dev/null
expect download "$(api GET "/v1/sandboxes/$sandbox/files?path=out.txt")" HELLO

# Start a process, and read its server-sent events as they come. Output is base64.
process=$(call POST "/v1/sandboxes/$sandbox/processes" '{"command": "for i in 1 2 3; do echo $i; sleep 0.1; done; exit 7"}' | field id)
streamed=$(api GET "/v1/sandboxes/$sandbox/processes/$process/events" --no-buffer | python3 -c '
import base64, json, sys
event = ""
for line in sys.stdin:
    name, _, value = line.partition(":")
    if name == "event":
        event = value.strip()
    elif name == "data" and event == "stdout":
        print(base64.b64decode(json.loads(value)["data"]).decode(), end="")
    elif name == "data" and event == "exit":
        print("exit", json.loads(value)["exit_code"])')
expect stream "$streamed" $'1\n2\n3\nexit 7'

# Fork it. The child starts with the parent's files and processes, then goes its own way.
operation=$(operate POST "/v1/sandboxes/$sandbox/fork" '{"count": 1}')
child=$(field result sandbox_ids 0 <<<"$operation")
sandboxes+=("$child")
expect fork "$(call POST "/v1/sandboxes/$child/exec" '{"command": "cat out.txt && echo child > out.txt"}' | field stdout)" HELLO
expect "parent unchanged" "$(api GET "/v1/sandboxes/$sandbox/files?path=out.txt")" HELLO

# Delete both.
for id in "$child" "$sandbox"; do
  operate DELETE "/v1/sandboxes/$id" >/dev/null
  expect delete "$(call GET "/v1/sandboxes/$id" | field state)" deleted
done
sandboxes=()
