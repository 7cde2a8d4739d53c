# shellcheck shell=bash
# Helpers for the tests of vpipe-dump. tcpdump makes the captures, in the sandbox.

# print_hex_bytes HEX...
print_hex_bytes() { printf %b "$(printf %s "$@" | sed 's/../\\x&/g')"; }

# Starts a sandbox whose loopback has an MTU of 1500 and no offload, like physical Ethernet.
start_ethernet_sandbox() {
	start_sandbox
	run_in_sandbox ip link set lo mtu 1500
	run_in_sandbox ethtool -K lo tso off gso off tx-udp-segmentation off >/dev/null
}

# start_capture NAME INTERFACE [WRAPPER...]: captures to NAME.pcap.
start_capture() {
	local wrapper=("${@:3}")
	start_background "$1" "${wrapper[@]:-run_in_sandbox}" \
		tcpdump -Z root -i "$2" -s 1600 -B 32768 --immediate-mode -U -w "$1.pcap"
	wait_for_text "$1.err" listening
}

has_last_packet() { # NAME ADDRESS WRAPPER...
	echo "the last packet" | "${@:3}" socat -u - "UDP-SENDTO:$2:9"
	grep -qa 'the last packet' "$1.pcap"
}

# stop_capture NAME [ADDRESS WRAPPER...]: sends a marker packet, and stops tcpdump when the marker,
# and therefore every earlier packet, is in the file.
stop_capture() {
	local wrapper=("${@:3}")
	wait_until has_last_packet "$1" "${2:-127.0.0.1}" "${wrapper[@]:-run_in_sandbox}"
	terminate_process "$1"
	assert_text "$1.err" '^0 packets dropped by kernel'
}

# summary_matches FILE CONDITION [OPTION...]: whether the JSON summary satisfies the jq CONDITION.
summary_matches() {
	vpipe-dump -q -r "$1" --summary --json "${@:3}" >summary.json || true
	[[ -s summary.json ]] && jq -e "$2" summary.json >/dev/null
}

assert_summary() { summary_matches "$@" || fail "not $2: $(<summary.json)"; }

# Prints the frames of a capture without times and addresses, sorted so that packet order is
# ignored.
list_frames() { vpipe-dump -q -r "$@" | cut -d' ' -f5- | sort; }

# assert_same_frames FILE TRANSFORM...: each TRANSFORM of FILE yields the same frames.
assert_same_frames() {
	local transform
	list_frames "$1" >expected
	has_lines expected 20
	for transform in "${@:2}"; do
		rewrite-capture "$transform" <"$1" >rewritten.pcap
		list_frames rewritten.pcap | diff expected - >difference ||
			fail "$transform: $(head difference)" || return
	done
}
