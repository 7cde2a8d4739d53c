# shellcheck shell=bash
# A multicast LAN for a test: the sender is on t-s, and the receivers are on t-r1, t-r2...

GROUP=239.1.1.1:7001

# create_lan RECEIVER_COUNT [wire|offload]: all programs on the LAN use the same key.
create_lan() {
	start_sandbox
	run_in_sandbox testnet up t "$@"
	create_key key
	export VPIPE_KEY_FILE=$PWD/key
}

# start_mcast_recv HOST ARGUMENT...: returns once it is listening. HOST is also the node name and
# the process name.
start_mcast_recv() {
	start_background "$1" run_on_host "t-$1" mcast-recv -v --node "$1" "${@:2}"
	wait_for_text "$1.err" 'listening to'
}

# A source that sends the first 100K of `image`, and the rest once the file `go` exists.
# shellcheck disable=SC2034
GATED_IMAGE='image=exec:head -c 100K image; wait-for-file go; tail -c +102401 image'

# start_file_receivers COUNT NAME: each receiver writes the pipe NAME to the file HOST.received.
start_file_receivers() {
	local i
	for ((i = 1; i <= $1; i++)); do
		start_mcast_recv "r$i" "$GROUP" "$2=r$i.received"
	done
}

# assert_all_received COUNT FILE
assert_all_received() {
	local i
	for ((i = 1; i <= $1; i++)); do
		wait_for_exit "r$i" && cmp "$2" "r$i.received" || return
	done
}

run_mcast_send() { run_on_host t-s mcast-send --node server "$@"; }

# start_fifo_sender ARGUMENT...: starts a sender whose stdin is the descriptor $SENDER_INPUT_FD.
start_fifo_sender() {
	mkfifo sender.fifo
	start_background sender send_from_fifo "$@"
	exec {SENDER_INPUT_FD}>sender.fifo
}

send_from_fifo() { run_mcast_send -v "$@" <sender.fifo; }
close_sender_input() { exec {SENDER_INPUT_FD}>&-; }

# set_packet_filter HOST [RULE]: replaces the nftables rule for HOST's incoming packets, or removes
# it.
set_packet_filter() {
	run_on_host "t-$1" nft -f - <<-EOF
		flush ruleset
		table ip test { chain in { type filter hook prerouting priority 0; ${2:+$2;} }; }
	EOF
}

has_dropped_packets() { run_on_host "t-$1" nft list ruleset | grep -q 'packets [1-9]'; }
