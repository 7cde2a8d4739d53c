#!/usr/bin/env bats
# The manual's examples for vpipe-fanout, on three hosts.
# shellcheck disable=SC2016

load fanout
load examples

run_fanout_example() { HOST=lan-s PATH=$STATE/fleet/bin:$PATH run_example "$@"; }

@test "kernels, unpack: a command without input, and an archive, reach hosts of both kinds" {
	start_fleet vpipe plain vpipe
	run -0 run_fanout_example man/vpipe-fanout.1 kernels 1-32 1-3
	assert_output --partial $'node[1-3]\n----------------\n'"$(uname -r)"
	mkdir app
	create_random_file app/data 1M
	for page in man/vpipe-fanout.1 man/vpipe.7 README.md; do
		run_fanout_example "$page" unpack 1-32 1-3
		assert_received app/data node{1..3}
		rm -r node*/app
	done
}

@test "install, retry: a stream of vpipe-mux is delivered, and a failed host is tried again" {
	start_fleet vpipe vpipe vpipe
	printf 'node%s\n' 1 2 3 >hosts
	mkdir conf
	create_random_file model.bin 2M
	echo setting >conf/main
	run_fanout_example man/vpipe-fanout.1 install
	assert_received model.bin node{1..3}
	assert_received conf/main node{1..3}
	echo 'echo $HOST >>runs; [ $HOST != node2 ] || ! mkdir first-run' >setup.sh
	run_fanout_example man/vpipe-fanout.1 retry
	assert_equal "$(sort runs | xargs)" 'node1 node2 node2 node3'
}
