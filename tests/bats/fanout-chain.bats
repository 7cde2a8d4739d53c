#!/usr/bin/env bats
# vpipe-fanout's chain of hosts that have vpipe, through a real sshd on each, and its repair.
# tests/sim/fanout.c has the timing.
# shellcheck disable=SC2016

load fanout

STORE='cat >/srv/data && touch /srv/committed'

get_operator_bytes() { run_on_operator cat /sys/class/net/eth0/statistics/tx_bytes; }

# start_gated_fanout HOST_COUNT ARGUMENT...: sends the first megabyte of `data`, and the rest once the
# file `go` exists. Returns when every host is in the plan.
start_gated_fanout() {
	start_background fanout run_fanout -v -w "node[1-$1]" "${@:2}" \
		< <(exec 3>&- && head -c 1M data && wait-for-file go && tail -c +1048577 data)
	for ((i = 1; i <= $1; i++)); do wait_for_text fanout.err "node$i: fed "; done
}

wait_for_first_part() { # HOST...
	for host in "$@"; do wait_until has_size "$host/data" 1048576; done
}

# get_host_at POSITION: the hosts are numbered from 1, in the order in which they joined.
get_host_at() { grep -Eo 'node[0-9]+: fed' fanout.err | awk -F: '!seen[$1]++' | sed -n "$1s/:.*//p"; }

get_agent_pid() { # HOST
	run_on_host "$(get_namespace "$1")" ss -Hltnp | sed -n 's/.*"vpipe-fanout",pid=\([0-9]*\).*/\1/p'
}

has_process() { # NAMESPACE NAME_REGEX
	local pid
	for pid in $(run_in_sandbox ip netns pids "$1"); do
		! grep -qsEx "$2" "/proc/$pid/comm" || return 0
	done
	return 1
}

has_direct_link() { # NAMESPACE
	[[ -n $(run_on_host "$1" ss -Htn state established 'sport != :22') ]]
}

@test "the input leaves the operator once, compressed, and its trace has the orders but no key" {
	start_fleet vpipe vpipe vpipe
	head -c 1500K /dev/urandom | od -An -tx1 >data
	printf '#!/bin/bash\nexec ssh "$@" < <(tee "$1.stdin" 2>/dev/null)' >recording-ssh
	chmod +x recording-ssh
	start_gated_fanout 3 --ssh ./recording-ssh -z --trace trace "$STORE; echo out; echo err >&2"
	wait_for_first_part node{1..3}
	wait_until status_line_matches fanout '1\.0M.*3/3 connected'
	touch go
	wait_for_exit fanout
	assert_received data node{1..3}
	assert_equal "$(sort fanout.out)" "$(printf 'node%d: out\n' 1 2 3)"
	assert_text fanout.err '^node2: err$'
	assert [ "$(get_operator_bytes)" -lt "$(stat -c %s data)" ]
	wait_for_idle_fleet

	vpipe-dump --extract pipes -r trace
	cmp data pipes/input.1.0
	vpipe-dump -r trace >frames
	assert_text frames '/reports .*\{ ready addresses=10\.77\.0\.2:[0-9]+ \}'
	assert_text frames '/orders .*\{ feed generation=2 offset=0 addresses=10\.77\.0\.[2-4]:[0-9]+ \}'
	assert_text frames "\{ input_end size=$(stat -c %s data) checksum=[0-9a-f]{16} \}"
	assert_text frames "\{ progress oldest=0 received=[0-9]+ written=$(stat -c %s data) blocked="
	assert_text frames '\{ result status=0 \}'

	local host secret port_key
	basenc --base16 -w0 trace >trace.hex
	for host in node{1..3}; do
		[[ $(head -n 2 "$host.stdin" | tail -n 1 | head -c 8) == vpipe-fo ]]
		secret=$(tail -n +2 "$host.stdin" | tail -c +13 | head -c 32 | basenc --base16)
		port_key=$(openssl kdf -binary -keylen 32 -kdfopt digest:SHA256 -kdfopt "hexkey:$secret" \
			-kdfopt 'info:vpipe fanout listener' HKDF | basenc --base16)
		run -1 grep -c -e "$secret" -e "$port_key" trace.hex
	done
}

@test "hosts link to each other over IPv6" {
	start_fleet AddressFamily=inet6 AddressFamily=inet6
	local host
	for host in s:1 r1:a r2:b; do
		run_on_host "lan-${host%:*}" sh -c "sysctl -qw net.ipv6.conf.eth0.disable_ipv6=0 &&
			ip address add fd77::${host#*:}/64 dev eth0 nodad"
	done
	create_random_file data 2M
	start_background fanout run_fanout -w 'fd77::a,[fd77::b]' "echo up; $STORE" \
		< <(exec 3>&- && wait-for-file go && cat data)
	wait_until has_lines fanout.out 2
	wait_until has_direct_link lan-r1
	touch go
	wait_for_exit fanout
	assert_received data node{1,2}
	assert [ "$(get_operator_bytes)" -lt $((3 << 20)) ]
}

@test "a slow link and a slow command in mid-chain do not hold up the hosts behind them" {
	start_fleet vpipe vpipe vpipe vpipe
	run_in_sandbox testnet rate lan 200kbit r2
	create_random_file data 12M
	start_background fanout run_fanout -v -f 1 --timeout 100 -w 'node[1-4]' \
		"[ \$HOST != node3 ] || wait-for-file go; $STORE" <data
	wait_until test -e node1/committed -a -e node4/committed
	assert [ ! -e node2/committed ]
	run_in_sandbox testnet rate lan off r2
	touch go
	wait_for_exit fanout
	assert_received data node{1..4}
}

@test "a stop of the operator fails only a host that has vpipe and still needs input" {
	start_fleet vpipe vpipe
	echo '[ $HOST = node1 ] || { touch logging-in; wait-for-file continued; }' >.bashrc
	start_background complete run_fanout --timeout 4 -w 'node[1-2]' \
		'cat; echo up; wait-for-file continued' <<<text
	start_background incomplete run_fanout --timeout 4 -w node1 'echo up; cat' \
		< <(exec 3>&- && wait-for-file never)
	wait_until has_lines complete.out 2
	wait_until has_lines incomplete.out 1
	wait_until test -e logging-in
	send_signal STOP complete
	send_signal STOP incomplete
	sleep 5 # longer than --timeout
	wait_until not has_process lan-r1 cat
	send_signal CONT complete
	send_signal CONT incomplete
	touch continued
	wait_for_exit complete
	wait_for_exit incomplete 1
	assert_text incomplete.err '^vpipe-fanout: node1: .* while this process was stopped'
}

@test "a crash, a full disk and a command that stops reading or exits early each fail one host" {
	start_fleet vpipe vpipe vpipe vpipe vpipe vpipe
	create_random_file data 3M
	start_gated_fanout 6 --timeout 4 'head -c 1M >/srv/data; wait-for-file /srv/rest; . /srv/rest'
	wait_for_first_part node{1..6}
	local crashed full stalled early host
	crashed=$(get_host_at 2) full=$(get_host_at 3) stalled=$(get_host_at 4) early=$(get_host_at 5)
	echo 'cat >/dev/full' >"$full/rest"
	echo 'sleep 600' >"$stalled/rest"
	echo 'exit 0' >"$early/rest"
	for host in "$crashed" "$(get_host_at 1)" "$(get_host_at 6)"; do
		echo 'cat >>/srv/data && touch /srv/committed' >"$host/rest"
	done
	kill -s KILL "$(get_agent_pid "$crashed")"
	touch go
	wait_for_exit fanout 1
	assert_received data "$(get_host_at 1)" "$(get_host_at 6)"
	assert_text fanout.err "^vpipe-fanout: $crashed: .*the connection to the agent was lost"
	assert_text fanout.err "^$full: cat: .*No space left on device"
	assert_text fanout.err "^vpipe-fanout: $full: the command exited with status 1"
	assert_text fanout.err "^vpipe-fanout: $stalled: the command read no input for 4s"
	assert_text fanout.err "^vpipe-fanout: $early: the command exited before reading all"
	assert_text fanout.err '4 of 6 hosts failed'
	wait_for_idle_fleet
	assert [ ! -e "$crashed/committed" ]
}

@test "a host that loses its link in mid-chain fails alone, and kills its command" {
	start_fleet vpipe vpipe vpipe
	create_random_file data 2M
	start_gated_fanout 3 --timeout 4 "$STORE"
	wait_for_first_part node{1..3}
	local lost
	lost=$(get_host_at 2)
	run_in_sandbox ip -n lan-br link set "to-r${lost#node}" nomaster
	touch go
	wait_for_exit fanout 1
	assert_received data "$(get_host_at 1)" "$(get_host_at 3)"
	assert_text fanout.err "^vpipe-fanout: $lost: read from peer timed out after 4s"
	assert_text fanout.err "1 of 3 hosts failed: $lost\$"
	wait_until not has_process "$(get_namespace "$lost")" 'cat|vpipe-fanout'
	assert [ ! -e "$lost/committed" ]
}

@test "hosts that refuse or drop other ports, or lack vpipe, get the input through ssh" {
	start_fleet vpipe vpipe vpipe plain
	filter_port node1 drop
	filter_port node2 'reject with tcp reset'
	filter_port node3 drop
	create_random_file data 3M
	run -0 --separate-stderr run_fanout -v -w 'node[1-4]' "$STORE" <data
	assert_received data node{1..4}
	assert_regex "${stderr-}" 'the feed from node[1-3] failed: 10\.77\.0\.[2-4]:[0-9]+: cannot connect'
}

@test "a late host is served from the spool, or from the file, after the others have finished" {
	start_fleet vpipe vpipe
	create_random_file data 3M
	echo '[ $HOST = node1 ] || wait-for-file node1/committed' >.bashrc
	run_fanout --memory 1M -w 'node[1-2]' "$STORE" < <(cat data)
	assert_received data node{1,2}

	rm node?/*
	{ echo header && cat data; } >file
	{ read -r _ && run_fanout --memory 1M --spool 1K -w 'node[1-2]' "$STORE"; } <file
	assert_received data node{1,2}
}

@test "the command starts before any input, and an unreadable input fails it without end of file" {
	start_fleet vpipe vpipe
	start_background fanout run_fanout -w 'node[1-2]' 'echo up; cat' \
		< <(exec 3>&- && wait-for-file go)
	wait_until has_lines fanout.out 2
	touch go
	wait_for_exit fanout

	run -1 run_fanout -w 'node[1-2]' "$STORE" <.
	assert_output --regexp 'node2: .*cannot read stdin: Is a directory'
	wait_for_idle_fleet
	assert [ ! -e node2/committed ]
}

@test "the port admits no other key, and SIGKILL of the operator ends every agent and command" {
	start_fleet vpipe vpipe
	create_random_file data 2M
	start_gated_fanout 2 "$STORE"
	wait_for_first_part node{1,2}
	local port
	port=$(run_on_host lan-r1 ss -Hltn 'sport != :22' | awk '{ sub(".*:", "", $4); print $4 }')
	create_key key
	run -1 run_on_operator vpipe-mux --key key -c "10.77.0.2:$port" input.9.0=data
	assert_output --partial 'different keys'
	kill_process fanout
	touch go
	wait_for_idle_fleet
	assert_equal "$(echo node?/*)" 'node1/data node2/data'

	start_background fanout run_fanout -w 'node[1-2]' 'cat >/dev/null; echo up; sleep 600' <data
	wait_until has_lines fanout.out 2
	kill_process fanout
	wait_for_idle_fleet
}
