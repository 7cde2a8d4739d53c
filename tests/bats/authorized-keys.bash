# shellcheck shell=bash
# Helpers for the tests of --authorized-keys.

load link
load relays

# authorize NODE RIGHT...: creates NODE.key, and adds its line to ./keys.
authorize() {
	create_key "$1.key"
	(umask 077 && echo "$1 $(<"$1.key") ${*:2}" >>keys)
}

# Starts a relay on $PORT, and the key admin.key for its status.
start_hub() {
	PORT=${PORT:-$(reserve_port)}
	[[ -e admin.key ]] || authorize admin relay
	start_background hub chan-relay --authorized-keys keys -l "$PORT"
	wait_until hub_status_matches true
}

# hub_status_matches JQ_CONDITION
hub_status_matches() {
	chan-relay --key admin.key --status "$PORT" --json >status.json 2>/dev/null &&
		jq -e "$1" status.json >/dev/null
}

wait_for_hub_routes() { wait_until hub_status_matches ".routes | length == $1"; } # COUNT

# start_as NODE PROGRAM [ARGUMENT]...: claims another node name.
start_as() { start_background "$1" "$2" --key "$1.key" --node claimed -c "$PORT" "${@:3}"; }

# run_as NODE STATUS PROGRAM [ARGUMENT]...
run_as() { start_as "$1" "${@:3}" && wait_for_exit "$1" "$2"; }
