#!/usr/bin/env bats
# The rights in --authorized-keys, each tried by a client that lacks it.
# shellcheck disable=SC2016 # the commands of sinks expand their own variables

load authorized-keys

@test "vpipe-demux accepts only the pipes that match send=, under the authenticated name" {
	authorize web1 send=access
	authorize store 'receive=*'
	echo data >file
	start_demux --authorized-keys keys -d out --by-node --report report
	# A client without any such right does not use up the listener.
	run_as store 1 vpipe-mux access=file
	run_as web1 1 vpipe-mux access=file secret=file
	wait_for_exit demux 1
	for log in store.err demux.err; do assert_text "$log" 'node store has no right to send'; done
	for log in web1.err demux.err; do
		assert_text "$log" 'node web1 has no right to send secret \(send= in'
	done
	assert [ "$(find out -type f)" = out/web1/access ]
	assert [ "$(jq -r .node report)" = web1 ]
}

@test "vpipe-mux sends only the pipes that match receive=, and accepts their replies" {
	authorize pc1 receive=job
	echo data >file
	PORT=$(reserve_port)
	start_background mux vpipe-mux --authorized-keys keys -l "$PORT" --replies replies \
		job=file secret=file
	run_as pc1 1 vpipe-demux '*=exec:cat; echo "$VPIPE_NAME" >>names'
	wait_for_exit mux 1
	assert_text mux.err 'node pc1 has no right to receive secret'
	assert_text pc1.err "node pc1 has no right to receive 1 of the link's pipes"
	assert [ "$(<names)" = job ]
	cmp file replies/pc1/job.stdout
}

@test "through a relay, a pattern gets only what the right matches too, and misses nothing" {
	authorize web1 'send=*'
	authorize audit receive=access
	authorize store 'receive=*'
	echo data >file
	start_hub
	start_as audit vpipe-demux -d audit --trace audit.pcap
	start_as store vpipe-demux '*=exec:cat >/dev/null; echo "$VPIPE_NODE" >>nodes'
	wait_for_hub_routes 2
	hub_status_matches '[.links[].node] | index("audit") and (index("claimed") | not)'
	run_as web1 0 vpipe-mux --report report access=file secret=file
	wait_for_exit audit
	wait_for_exit store
	assert [ "$(ls audit)" = access ]
	assert grep -q access audit.pcap
	assert not grep -q secret audit.pcap
	assert [ "$(sort -u nodes)" = web1 ]
	assert [ "$(jq -r '.name + ":" + .node' report | sort | xargs)" = \
		'access:audit access:store secret:store' ]
}

@test "a relay refuses a name, a subscription, a port, a relay and --status without the right" {
	authorize web1 send=access receive=orders
	authorize store 'receive=*'
	echo data >file
	start_hub
	start_as store vpipe-demux -k -d out
	wait_for_hub_routes 1

	assert_denied() { # TEXT
		assert_text web1.err "node web1 has no right to $1"
		wait_for_text hub.err "node web1 has no right to $1"
	}
	run_as web1 1 vpipe-mux --resume=forever -L secret=file
	assert_denied 'send secret'
	run_as web1 1 vpipe-mux --expect 0 -L live=file
	assert_denied 'send live'
	run_as web1 1 vpipe-demux -k --resume=forever access=stolen
	assert_denied 'receive access'
	run_as web1 1 vpipe-mux ssh=connect:./service.sock
	assert_denied 'receive ssh'
	start_background web1 chan-relay --key web1.key --status "$PORT"
	wait_for_exit web1 1
	assert_denied 'request --status'
	start_as web1 chan-relay
	wait_for_text web1.err 'no right'
	assert_denied 'link as a relay'
	assert [ -z "$(find . -name 'stolen*' -o -path './out/*')" ]
}

@test "a forwarded port needs send= to open a connection, in both directions" {
	authorize pc1 send=db
	authorize pc2 send=other
	start_service service PIPE
	start_demux --authorized-keys keys -k db=connect:"$SERVICE_PORT"
	start_as pc1 vpipe-mux db=listen:./pc1.sock
	start_as pc2 vpipe-mux db=listen:./pc2.sock
	wait_for_socket pc1
	wait_for_socket pc2
	echo hello | socat -t "$WAIT_TIMEOUT_SECONDS" - UNIX-CONNECT:pc1.sock >pc1.reply
	assert [ -s pc1.reply ]
	echo hello | socat -t "$WAIT_TIMEOUT_SECONDS" - UNIX-CONNECT:pc2.sock >pc2.reply || true
	assert [ ! -s pc2.reply ]
	wait_for_text pc2.err 'node pc2 has no right to send db'

	start_background mux vpipe-mux --authorized-keys keys -l ./mux.sock db=connect:"$SERVICE_PORT"
	wait_for_socket mux
	start_background reverse vpipe-demux --key pc2.key -c ./mux.sock db=listen:./reverse.sock
	wait_for_socket reverse
	echo hello | socat -t "$WAIT_TIMEOUT_SECONDS" - UNIX-CONNECT:reverse.sock >pc2.reply || true
	assert [ ! -s pc2.reply ]
	wait_for_text reverse.err 'node pc2 has no right to send db'
}

@test "a connection skips a nearer route that matches only the right of its subscriber" {
	authorize near 'receive=*.db'
	start_service service PIPE
	start_hub
	start_as near vpipe-demux -k 'web*=connect:./unused.sock'
	export VPIPE_KEY_FILE=admin.key
	start_relay a -c "$PORT"
	start_relay b -c ./a.sock
	start_relay c -c ./b.sock
	start_subscriber far c -k main.db=connect:"$SERVICE_PORT"
	wait_for_routes a '*.db'
	wait_for_routes a main.db
	start_background mux vpipe-mux -c ./a.sock main.db=listen:./mux.sock
	wait_for_socket mux
	echo hello | socat -t "$WAIT_TIMEOUT_SECONDS" - UNIX-CONNECT:mux.sock >reply
	assert [ -s reply ]
}

@test "a pipe that is named by an id needs the right to that name" {
	local id=6ba7b810-9dad-41d1-80b4-00c04fd430c8
	authorize ops 'send=*'
	authorize pc1 "receive=job,$id"
	authorize pc2 receive=job
	echo data >file
	start_hub
	start_as pc1 vpipe-demux -k --id "$id" job=exec:'cat >pc1.data'
	start_as pc2 vpipe-demux -k --id "$id" job=exec:'cat >pc2.data'
	wait_for_hub_routes 2
	run_as ops 0 vpipe-mux --replies replies "$id=file"
	cmp file pc1.data
	assert [ ! -e pc2.data ]
	assert [ "$(ls replies)" = pc1 ]
	assert_text hub.err "node pc2 has no right to receive $id"
}

@test "no restart of the relay or the collector loses a line of an authenticated sender" {
	authorize web1 send=access
	authorize store 'receive=*'
	start_collector() { start_as store vpipe-demux -k --resume=forever -d logs --by-node; }
	mkfifo source
	start_hub
	start_collector
	start_as web1 vpipe-mux --resume=forever -L "access=$FIFO_SOURCE"
	send_lines 1 100
	wait_until has_lines logs/web1/access 100
	terminate_process hub
	send_lines 101 200
	start_hub
	wait_until has_lines logs/web1/access 200
	terminate_process store 1
	send_lines 201 300
	end_source
	start_collector
	wait_for_exit web1
	seq 300 | cmp - logs/web1/access
}
