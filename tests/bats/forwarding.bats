#!/usr/bin/env bats
# listen: sources and connect: sinks.

load link

@test "concurrent connections are forwarded in both directions" {
	start_service echo EXEC:cat
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder
	for i in {1..10}; do start_background "client$i" run_client <data; done
	for i in {1..10}; do
		wait_for_exit "client$i"
		cmp data "client$i.out"
	done
	terminate_process mux
	wait_for_exit demux
}

@test "a client that half-closes receives the complete delayed response" {
	start_service late SYSTEM:'cat >request; sleep 2; cat data'
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder
	echo question | run_client | cmp - data
	assert_equal "$(<request)" question
}

@test "a server may send before the client does" {
	start_service banner-server SYSTEM:'echo ready; cat'
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder
	start_background listener socat -u "TCP:127.0.0.1:$FORWARDED_PORT" -
	wait_for_text listener.out ready
}

@test "both ends may write as much before they read as plain TCP allows" {
	head -c 1M data >burst
	printf '#!/bin/sh\ncat burst; head -c 1M >received\n' >write-first
	chmod +x write-first
	start_service write-first EXEC:./write-first,nofork
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder
	for port in "$SERVICE_PORT" "$FORWARDED_PORT"; do
		rm -f received
		timeout "$WAIT_TIMEOUT_SECONDS" bash -c \
			"exec 5<>/dev/tcp/127.0.0.1/$port; cat burst >&5; cat <&5" | cmp - burst
		cmp received burst
	done
}

@test "a refused connection fails immediately, and does not affect later ones" {
	SERVICE_PORT=$(reserve_port)
	start_demux "db=connect:$SERVICE_PORT"
	start_forwarder
	run -1 timeout 10 bash -c "cat </dev/tcp/127.0.0.1/$FORWARDED_PORT"
	assert_output --partial reset
	wait_for_text mux.err 'db: .*refused'
	start_background echo socat "TCP-LISTEN:$SERVICE_PORT,bind=127.0.0.1" EXEC:cat
	wait_for_port "$SERVICE_PORT"
	assert_equal "$(echo again | run_client)" again
	terminate_process mux
	wait_for_exit demux
}

@test "a failed pipe resets the socket, so that the server sees no end of file" {
	start_service reader EXEC:./read-all,nofork
	printf '#!/bin/sh\ncat >received 2>read-error\n' >read-all
	chmod +x read-all
	start_demux "x=connect:$SERVICE_PORT"
	start_mux x=exec:'cat data; wait-for-file received; false'
	wait_for_both_exits 1
	wait_for_text read-error reset
}

@test "a client is reset when either program is killed" {
	start_service banner-server SYSTEM:'echo ready; cat'
	for victim in demux mux; do
		start_demux "db=connect:$SERVICE_PORT"
		start_forwarder
		start_background client bash -c "cat </dev/tcp/127.0.0.1/$FORWARDED_PORT"
		wait_for_text client.out ready
		kill_process "$victim"
		wait_for_exit client 1
		assert_text client.err reset
	done
}

@test "both endpoints may be Unix sockets" {
	start_background echo socat UNIX-LISTEN:back EXEC:cat
	start_background mux vpipe-mux --via 'vpipe-demux db=connect:./back' db=listen:./front
	wait_for_socket echo
	wait_for_socket mux
	assert_equal "$(stat -c %a front)" 600
	socat -t 60 - UNIX:front <data >echoed
	cmp data echoed
	terminate_process mux
	assert_absent front
}

@test "a file may be sent to a socket, and a connection to a file" {
	start_service store SYSTEM:'cat >stored'
	start_demux "data=connect:$SERVICE_PORT" db=upload
	start_forwarder data
	run_client <data
	wait_until cmp -s data stored
	wait_until cmp -s data upload
}

@test "a slow DNS lookup blocks no other pipe" {
	start_service echo EXEC:cat
	PORT=$(reserve_port)
	start_background demux run_with_fault dns \
		vpipe-demux -l "$PORT" "db=connect:far.test:$SERVICE_PORT" x=out
	start_forwarder "x=$GATED_SOURCE"
	start_background client run_client <<<hello
	wait_until has_size out.partial 1
	touch go
	wait_until cmp -s data out
	echo 127.0.0.1 >new && mv new dns
	wait_for_exit client
	assert_equal "$(<client.out)" hello
}

@test "connections are queued while descriptors are exhausted, and are then accepted" {
	start_service echo EXEC:cat
	start_demux "db=connect:$SERVICE_PORT"
	FORWARDED_PORT=$(reserve_port)
	start_background mux prlimit --nofile=24 vpipe-mux -c "$PORT" "db=listen:$FORWARDED_PORT"
	wait_for_port "$FORWARDED_PORT"
	start_background clients bash -c "for i in {1..30}; do
		exec {fd}<>/dev/tcp/127.0.0.1/$FORWARDED_PORT; done; wait-for-file go"
	wait_for_text mux.err 'Too many open files'
	start_background client run_client <<<hello
	touch go
	wait_for_exit client
	assert_equal "$(<client.out)" hello
}
