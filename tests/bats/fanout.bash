# shellcheck shell=bash
# Helpers for the tests of vpipe-fanout. tests/tools/testfleet describes the hosts.

load helpers

# start_fleet HOST...: starts node1, node2 and so on. Each HOST is `vpipe`, `absent` (it has no
# sshd), or SETTINGs of testfleet, such as 'plain shell=/bin/dash'. Process nodeI is its sshd.
start_fleet() {
	local i settings
	start_sandbox
	run_in_sandbox testfleet up "$STATE/fleet" $#
	for ((i = 1; i <= $#; i++)); do
		read -ra settings <<<"${!i#vpipe}"
		[[ ${!i} == absent ]] || start_background "node$i" \
			run_in_sandbox testfleet serve "$STATE/fleet" "$i" "${settings[@]}" </dev/null
	done
	for ((i = 1; i <= $#; i++)); do
		[[ ${!i} == absent ]] || wait_for_text "node$i.err" 'Server listening'
	done
}

# run_on_operator PROGRAM...: runs PROGRAM on the machine that has ssh access to the hosts.
run_on_operator() { run_on_host lan-s env "PATH=$STATE/fleet/bin:$PATH" "$@"; }
run_fanout() { run_on_operator vpipe-fanout "$@"; }

# assert_received FILE HOST...: each HOST has a copy of FILE in its /srv.
assert_received() {
	local host
	for host in "${@:2}"; do
		cmp "$1" "$host/$1" || return
	done
}

# Waits until nothing runs on the operator's machine, and only its listening sshd on each host.
wait_for_idle_fleet() {
	# shellcheck disable=SC2016
	wait_until run_in_sandbox sh -c '[ -z "$(ip netns pids lan-s)" ] &&
		for path in /run/netns/lan-r*; do
			[ "$(ip netns pids "${path##*/}" | wc -l)" -le 1 ] || exit
		done'
}

get_namespace() { echo "lan-r${1#node}"; } # HOST

# filter_port HOST VERDICT: applies VERDICT to incoming connections, except those to sshd.
filter_port() {
	run_on_host "$(get_namespace "$1")" nft "table ip test { chain input {
		type filter hook input priority 0; tcp flags syn tcp dport != 22 $2; }; }"
}
