# shellcheck shell=bash
# Helpers for the tests of chan-relay. A relay called NAME listens on the Unix socket ./NAME.sock.

# start_relay NAME [OPTION]...
start_relay() { start_relay_on "" "$@"; }

# start_relay_on HOST NAME [OPTION]...: in a namespace of the sandbox, unless HOST is empty.
start_relay_on() {
	start_background "$2" ${1:+run_on_host "$1"} chan-relay --node "$2" -l "./$2.sock" "${@:3}"
	wait_until is_relay_ready "$2"
}

is_relay_ready() { chan-relay --status "./$1.sock" &>/dev/null; }

# start_subscriber NAME RELAY [OPTION]...
start_subscriber() { start_background "$1" vpipe-demux --node "$1" -c "./$2.sock" "${@:3}"; }

# relay_status_matches RELAY JQ_CONDITION
relay_status_matches() {
	local json
	json=$(chan-relay --status "./$1.sock" --json 2>/dev/null) &&
		jq -e "$2" <<<"$json" >/dev/null
}

# wait_for_routes RELAY NAME [COUNT]
wait_for_routes() {
	wait_until relay_status_matches "$1" \
		"[.routes[] | select(.name == \"$2\")] | length == ${3:-1}"
}

# wait_for_links RELAY KIND COUNT
wait_for_links() {
	wait_until relay_status_matches "$1" \
		"[.links[] | select(.kind == \"$2\" and .state == \"up\")] | length == $3"
}

# Asserts that the relay `a` still delivers a pipe to the subscriber `bystander`.
assert_bystander_receives() {
	echo still | vpipe-mux -c ./a.sock note=-
	wait_for_text bystander.out still
}
