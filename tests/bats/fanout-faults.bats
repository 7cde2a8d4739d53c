#!/usr/bin/env bats
# Each kind of faulty host in vpipe-fanout, alone and all at once, through a real sshd on each.
# fanout-chain.bats has the lost link alone, and examples-fanout.bats the host without vpipe.
# shellcheck disable=SC2016

load fanout

# By host number. Hosts 1 to 3 are healthy, 9 allows only port 22, and 10 has no vpipe.
CAUSES=(
	[4]='login failed: .*Connection refused'
	[5]='login failed: .*Permission denied'
	[6]='login timed out after 6s'
	[7]='the command exited with status 1'
	[8]='the command read no input for 6s'
)

start_faulty_fleet() {
	start_fleet vpipe vpipe vpipe absent AuthorizedKeysFile=none vpipe disk=64k vpipe vpipe plain
	send_signal STOP node6
	filter_port node9 drop
	create_random_file data 1500K
}

# start_copy NAME HOSTS: copies stdin to /srv/NAME, except on node8, which stops reading.
start_copy() {
	start_background "$1" run_fanout -v --timeout 6 -w "$2" \
		"[ \$HOST != node8 ] || exec sleep 600; cat >/srv/$1"
}

@test "one faulty host fails with its cause, or is served through ssh, and the others succeed" {
	start_faulty_fleet
	local i
	for i in {4..9}; do start_copy "run$i" "node[1,$i]" <data; done
	for i in "${!CAUSES[@]}"; do
		wait_for_exit "run$i" 1
		cmp data "node1/run$i"
		assert_text "run$i.err" "^vpipe-fanout: node$i: ${CAUSES[i]}"
		assert_equal "$(tail -n 1 "run$i.err")" "vpipe-fanout: 1 of 2 hosts failed: node$i"
	done
	assert_text run7.err '^node7: cat: .*No space left on device'
	wait_for_exit run9
	cmp data node1/run9
	cmp data node9/run9
}

@test "with every fault at once, each failure has its cause and each other host has the input" {
	start_faulty_fleet
	local i lost_host
	start_copy data 'node[1-10]' \
		< <(exec 3>&- && head -c 1K data && wait-for-file go && tail -c +1025 data)
	for i in 1 2 3 9 10; do wait_until has_size "node$i/data" 1024; done
	wait_for_text data.err 'fed by node[1-3] '
	lost_host=$(grep -Eo 'fed by node[1-3] ' data.err | awk 'END { print $3 }')
	run_in_sandbox ip -n lan-br link set "to-r${lost_host#node}" nomaster
	touch go
	wait_for_exit data 1
	for i in "${!CAUSES[@]}"; do
		assert_text data.err "^vpipe-fanout: node$i: ${CAUSES[i]}"
	done
	assert_text data.err "^vpipe-fanout: $lost_host: read from peer timed out after 6s"
	assert_text data.err '^vpipe-fanout: 6 of 10 hosts failed: '
	for i in 1 2 3 9 10; do
		[[ node$i == "$lost_host" ]] || assert_received data "node$i"
	done
}
