#!/usr/bin/env bats
# Connection setup between two programs, and its timeouts.

load link

@test "either program may connect or listen, and success prints nothing" {
	start_demux data=one
	start_mux data
	wait_for_both_exits
	assert_equal "$(cat {mux,demux}.{out,err})" ''
	start_background mux vpipe-mux -l "$PORT" data
	vpipe-demux -c "localhost:$PORT" data=two
	wait_for_exit mux
	vpipe-demux --via 'vpipe-mux --stdio data' data=three
	for file in one two three; do cmp data "$file"; done
}

@test "a port without a host listens on loopback only, and IPv4 and IPv6 both work" {
	start_sandbox
	start_background demux run_in_sandbox vpipe-demux -k -l 7000 -d out
	wait_for_port 7000 run_in_sandbox
	run -0 run_in_sandbox ss -Hltn
	assert_output --partial 127.0.0.1:7000
	refute_output --regexp '(0\.0\.0\.0|\*|\[::\]):7000'
	run_in_sandbox vpipe-mux -c 127.0.0.1:7000 four=data
	start_background six run_in_sandbox vpipe-demux -l '[::1]:7001' -d out
	run_in_sandbox vpipe-mux -c '[::1]:7001' six=data
	assert_files out four six
}

@test "a Unix socket has mode 600, is removed even after SIGKILL, and replaces a stale one" {
	start_background demux vpipe-demux -l ./socket -d out
	wait_until test -S socket
	send_signal USR1 demux
	wait_until test -s demux.err
	ln socket stale
	kill_process demux
	wait_until not test -e socket
	mv stale socket
	start_background demux vpipe-demux -l ./socket -d out
	start_background mux vpipe-mux -c ./socket "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	touch go
	wait_for_both_exits
	assert_absent socket
	start_background demux vpipe-demux -l ./socket -d out
	wait_until test -S socket
	assert_equal "$(stat -c %a socket)" 600
}

@test "a Unix socket that another process has replaced is not removed at exit" {
	start_background first vpipe-demux -k -l ./socket
	vpipe-mux -q -c ./socket x=/dev/null
	rm socket
	start_background demux vpipe-demux -k -l ./socket -d out
	wait_until test -S socket
	terminate_process first
	vpipe-mux -c ./socket data
}

@test "a connect: sink rejects a TCP self-connection" {
	start_sandbox
	run_in_sandbox sh -c 'echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range'
	run -1 run_in_sandbox sh -c 'vpipe-mux data | vpipe-demux data=connect:127.0.0.1:40000'
	assert_output --partial 'Connection refused'
}

@test "an address that is in use is an error, and its owner is unaffected" {
	start_demux -d out
	run -1 vpipe-demux -l "$PORT"
	assert_output --regexp "$PORT.*in use"
	start_background owner vpipe-demux -l ./socket -d out
	wait_until test -S socket
	run -1 vpipe-demux -l ./socket
	run -1 vpipe-demux -l ./data
	assert [ -f data ]
	vpipe-mux -c ./socket data
	wait_for_exit owner
}

@test "a refused connection is logged once, and retried until the listener starts" {
	PORT=$(reserve_port)
	start_mux data
	wait_for_text mux.err refused
	vpipe-demux -l "$PORT" -d out
	wait_for_exit mux
	assert_equal "$(wc -l <mux.err)" 1
}

@test "connecting, listening and reading a one-way link each fail at --timeout" {
	run -1 vpipe-mux -c "$(reserve_port)" --timeout 1 data
	assert_output --regexp 'refused.*--timeout'
	run -1 vpipe-demux -l "$(reserve_port)" --timeout 300ms
	assert_output --partial --timeout
	mkfifo silent
	run -1 vpipe-demux --timeout 300ms <>silent
	assert_output --partial --timeout
}

@test "every address of a host is tried" {
	printf '127.0.0.2\n127.0.0.1\n' >dns
	start_demux -d out
	run_with_fault dns vpipe-mux -c "far.test:$PORT" data
	wait_for_exit demux
}

@test "a DNS lookup that fails or hangs ends at --timeout" {
	run -1 run_with_fault dns vpipe-mux -c far.test:1 --timeout 300ms data
	assert_output --partial far.test
	echo nowhere >dns
	run -1 run_with_fault dns vpipe-mux -c far.test:1 --timeout 1 data
	assert_output --regexp 'far.test.*not known'
}

@test "text before the handshake is skipped in both directions, and -v logs it" {
	run -0 vpipe-mux -v --via 'echo Welcome; (echo Hello; cat) | vpipe-demux -v -d out' data
	assert_line --regexp '^vpipe-mux: .*Welcome'
	assert_line --regexp '^vpipe-demux: .*Hello'
	cmp data out/data
	run -0 vpipe-demux data=quiet < <(echo Welcome && vpipe-mux data)
	assert_output ''
}

@test "a busy link, a blocked sink and an idle source do not trigger --timeout" {
	start_demux --timeout 2 busy=/dev/null asleep=exec:'sleep 5; cat >out; touch go' idle=idle
	start_mux --timeout 2 busy=exec:'timeout 2.5 yes; true' asleep=data \
		"idle=$GATED_SOURCE"
	wait_for_both_exits
	cmp data out
	cmp data idle
}

@test "both ends time out when every packet is dropped" {
	start_sandbox
	start_background demux run_in_sandbox vpipe-demux -l 7000 --timeout 2 -d out
	wait_for_port 7000 run_in_sandbox
	start_background mux run_in_sandbox vpipe-mux -c 7000 --timeout 2 "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	run_in_sandbox nft \
		'table inet t { chain c { type filter hook input priority 0; policy drop; }; }'
	touch go
	WAIT_TIMEOUT_SECONDS=10 assert_both_fail 'x: .*--timeout'
	assert_absent out/x
}

@test "--id and --node identify the sender, and -q suppresses all but errors" {
	start_demux -v -d out
	start_mux --node alpha --id 01234567-89ab-cdef-0123-456789abcdef data
	wait_for_both_exits
	assert_text demux.err alpha
	run -1 vpipe-mux -q -c "$PORT" --timeout 300ms data
	refute_output --partial 'trying again'
}

@test "small files are batched, and vpipe-dump extracts them from the batches" {
	mkdir files
	head -c 100000 data | split -d -a 3 -b 200 - files/
	vpipe-mux --via 'tee sent | vpipe-demux -d out' files/*
	diff -r files out
	# Without batches, each file adds 225 bytes.
	refute has_size sent $((500 * (200 + 150)))
	vpipe-dump -q --extract extracted -r sent >/dev/null
	diff -r files extracted
}

@test "both ends of a TCP link enlarge the receive buffer before any bulk data" {
	start_sandbox
	run_in_sandbox sysctl -qw net.ipv4.tcp_moderate_rcvbuf=0 net.ipv4.tcp_rmem='4096 131072 6291456'
	start_background demux run_in_sandbox vpipe-demux -l 7000 x=-
	start_background mux run_in_sandbox vpipe-mux -c 7000 x=exec:'echo up; wait-for-file go'
	# This line would not arrive if a socket had kept the low-water mark that enlarges it.
	wait_for_text demux.out up
	run_in_sandbox ss -Htm state established | grep -oP '\brb\K[0-9]+' >buffer_sizes
	assert_equal "$(awk '$1 >= 512 * 1024' buffer_sizes | wc -l)" 2
	touch go
	wait_for_both_exits
}
