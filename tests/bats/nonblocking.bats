#!/usr/bin/env bats
# Standard descriptors on which another process has set O_NONBLOCK, as ssh and Node.js do.

load helpers
load relays

SAMPLE_CAPTURE=$ROOT/tests/golden/1/specimens.pcap

# assert_complete_output FD COMMAND...: COMMAND exits with the same status and writes the same bytes
# to FD, whether that is a file, or a non-blocking pipe or socket whose buffer is full.
assert_complete_output() {
	local type expected_status=0
	eval '"${@:2}"' "$1>expected" || expected_status=$?
	assert [ -s expected ]
	for type in pipe socket; do
		run "-$expected_status" sh -c 'exec run-nonblocking "$@" >actual' - "$type" "$@"
		cmp expected actual
	done
}

@test "vpipe-dump waits for a non-blocking stdout" {
	flood-capture 300 >flood.pcap
	assert_complete_output 1 vpipe-dump -q -r flood.pcap
	assert_complete_output 1 vpipe-dump -q -r "$SAMPLE_CAPTURE" --summary --json
	assert_complete_output 1 vpipe-dump -q -r "$SAMPLE_CAPTURE" --svg /dev/stdout
}

@test "--help and --version wait for a non-blocking stdout" {
	assert_complete_output 1 vpipe-mux --help
	assert_complete_output 1 vpipe-dump --version
}

@test "error messages wait for a non-blocking stderr" {
	assert_complete_output 2 vpipe-dump -r absent
	assert_complete_output 2 vpipe-mux --absent
}

@test "--status waits for a non-blocking stdout" {
	start_relay hub
	assert_complete_output 1 chan-relay --status ./hub.sock --dot
}

@test "payload, --list and --report wait for a non-blocking stdout" {
	seq 100000 >data
	vpipe-mux data >stream
	assert_complete_output 1 sh -c 'exec vpipe-demux data=- <stream'
	assert_complete_output 1 sh -c 'exec vpipe-demux --list <stream'
	run -0 run-nonblocking socket 1 vpipe-demux --report /dev/stdout data=/dev/null <stream
	assert_output --partial '"result":"complete"'
}

@test "vpipe-dump and vpipe-mux wait for a non-blocking stdin" {
	local type
	vpipe-dump -q -r "$SAMPLE_CAPTURE" >expected
	for type in pipe socket; do
		run-nonblocking "$type" 0 vpipe-dump -q <"$SAMPLE_CAPTURE" >actual
		cmp expected actual
		run-nonblocking "$type" 0 vpipe-mux <"$SAMPLE_CAPTURE" >stream
		vpipe-demux <stream | cmp "$SAMPLE_CAPTURE" -
	done
}
