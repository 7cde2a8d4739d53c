# shellcheck shell=bash
# Helpers for the tests of vpipe-mux and vpipe-demux.

load helpers

setup() {
	common_setup
	set -o pipefail
	[[ -e $BATS_FILE_TMPDIR/data ]] || create_random_file "$BATS_FILE_TMPDIR/data" 3M
	cp "$BATS_FILE_TMPDIR/data" data
	export TMPDIR=$STATE
	# A source that sends the first megabyte of `data`, and the rest once the file `go` exists.
	# shellcheck disable=SC2034
	GATED_SOURCE='exec:head -c 1M data; wait-for-file go; tail -c +1048577 data'
}

# start_demux ARGUMENT...: starts a vpipe-demux named `demux` that listens on $PORT.
start_demux() {
	PORT=${PORT:-$(reserve_port)}
	start_background demux vpipe-demux -l "$PORT" "$@"
	wait_for_listener demux "$PORT"
}

# start_demux_with_fault FAULT ARGUMENT...: like start_demux, under run_with_fault.
start_demux_with_fault() {
	PORT=${PORT:-$(reserve_port)}
	start_background demux run_with_fault "$1" vpipe-demux -l "$PORT" "${@:2}"
	wait_for_listener demux "$PORT"
}

# start_mux ARGUMENT...: starts a vpipe-mux named `mux` that connects to $PORT.
start_mux() { start_background mux vpipe-mux -c "$PORT" "$@"; }

# wait_for_both_exits [STATUS]
wait_for_both_exits() { wait_for_exit mux "$@" && wait_for_exit demux "$@"; }

# assert_both_fail REGEX: mux and demux both exit 1, with a message that matches REGEX.
assert_both_fail() {
	wait_for_both_exits 1 && assert_text mux.err "$1" && assert_text demux.err "$1"
}

# A source that sends what send_lines writes to the FIFO `source`, until end_source.
# shellcheck disable=SC2034,SC2016
FIFO_SOURCE='exec:sed -u /^end$/Q <>source'

write_source() { timeout "$WAIT_TIMEOUT_SECONDS" dd of=source status=none; }
send_lines() { seq "$@" | write_source; } # FIRST LAST
end_source() { echo end | write_source; }

# start_service NAME SOCAT_ADDRESS: joins each connection on $SERVICE_PORT to SOCAT_ADDRESS, with
# half-close.
start_service() {
	SERVICE_PORT=$(reserve_port)
	start_background "$1" socat \
		-t 60 "TCP-LISTEN:$SERVICE_PORT,bind=127.0.0.1,fork,reuseaddr,backlog=128" "$2"
	wait_for_port "$SERVICE_PORT"
}

# start_forwarder ARGUMENT...: starts a vpipe-mux that forwards $FORWARDED_PORT as the pipe `db`.
start_forwarder() {
	FORWARDED_PORT=$(reserve_port)
	start_mux "$@" "db=listen:$FORWARDED_PORT"
	wait_for_port "$FORWARDED_PORT"
}

# Sends stdin to $FORWARDED_PORT, and prints the response.
run_client() { run_program socat -t 60 - "TCP:127.0.0.1:$FORWARDED_PORT"; }

# run_with_fault FAULT PROGRAM...: see tests/preload/fault_injection.c.
run_with_fault() {
	run_program env "LD_PRELOAD=$VPIPE_BUILD/tools/fault_injection.so" "VPIPE_FAULT=$1" "${@:2}"
}

# assert_files DIRECTORY [NAME...]: DIRECTORY contains exactly the NAMEs, given in C collation
# order.
assert_files() {
	assert_equal "$(find "$1" -mindepth 1 -printf '%P\n' | sort | xargs -d '\n')" "${*:2}"
}

assert_absent() { [[ ! -e $1 ]] || fail "$1 exists"; }

# flip_byte FILE OFFSET
flip_byte() {
	local old
	old=$(od -An -tu1 -j "$2" -N1 "$1")
	printf '%b' "\\0$(printf %o $((old ^ 1)))" |
		dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}
