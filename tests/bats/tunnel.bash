# shellcheck shell=bash
# Helpers for the tests of forward and reverse ports.

load link

# Starts two servers, which send the line `near` or `far` and then echo. Sets the operands of the
# two ends, by which $FORWARD_PORT is forwarded to `far` and $REVERSE_PORT to `near`.
# shellcheck disable=SC2034
start_servers() {
	FORWARD_PORT=$(reserve_port) REVERSE_PORT=$(reserve_port)
	start_service near-server SYSTEM:'echo near; exec cat'
	NEAR_SERVER_PORT=$SERVICE_PORT
	start_service far-server SYSTEM:'echo far; exec cat'
	FAR_SERVER_PORT=$SERVICE_PORT
	NEAR_OPERANDS=("redis=listen:$FORWARD_PORT" "pg=connect:$NEAR_SERVER_PORT")
	FAR_OPERANDS=("redis=connect:$FAR_SERVER_PORT" "pg=listen:$REVERSE_PORT")
}

# is_forwarded_to PORT SERVER
is_forwarded_to() {
	[[ $(echo ping | timeout 10 socat -t 10 - "TCP:127.0.0.1:$1" 2>&1) == "$2"$'\nping' ]]
}

wait_for_both_ports() {
	wait_until is_forwarded_to "$FORWARD_PORT" far &&
		wait_until is_forwarded_to "$REVERSE_PORT" near
}

# open_connection NAME PORT: sends the lines that are appended to NAME.in, and stores the response
# in NAME.out. The process NAME exits 0 on end of file, and 1 on a reset.
open_connection() {
	: >"$1.in"
	# shellcheck disable=SC2016
	start_background "$1" bash -c 'exec 5<>"/dev/tcp/127.0.0.1/$2" || exit 2
		tail --pid=$$ -s 0.1 -n +1 -f "$1.in" >&5 & exec cat <&5' bash "$@"
	wait_until has_lines "$1.out" 1
}

open_both_connections() {
	open_connection forward "$FORWARD_PORT" && open_connection reverse "$REVERSE_PORT"
}

# assert_echo NAME TEXT
assert_echo() { echo "$2" >>"$1.in" && wait_for_text "$1.out" "^$2\$"; }

# assert_reset NAME...
assert_reset() {
	local name
	for name; do
		wait_for_exit "$name" 1 && assert_text "$name.err" reset || return
	done
}

get_listener_pid() { ss -Hltnp "sport = :$1" | grep -Po -m 1 'pid=\K[0-9]+'; } # PORT

# assert_no_process_left [NAME...]: terminates the servers and the NAMEs first.
assert_no_process_left() {
	local name
	for name in near-server far-server "$@"; do
		send_signal TERM "$name"
	done
	wait_until have_all_processes_exited
}
