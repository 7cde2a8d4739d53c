#!/usr/bin/env bats
# --authorized-keys: the file, the combinations with --key, and revocation. rights.bats has the rest.

load authorized-keys

# reload_keys NAME SED_SCRIPT: edits ./keys, and waits until the program NAME has read it again.
reload_keys() {
	has_reloaded() { (($(grep -c 'keys: ' "$1.err") > $2)); }
	local count
	count=$(grep -c 'keys: ' "$1.err") || true
	sed -i "$2" keys
	send_signal HUP "$1"
	wait_until has_reloaded "$1" "$count"
}

start_collector() { start_as "$1" vpipe-demux -k --resume=forever -d "$1"; } # NODE

@test "a file may have a BOM, CRLF or CR, tabs, capitals, comments, and two keys for one node" {
	create_key old.key
	create_key new.key
	(umask 077 && printf '\xef\xbb\xbf# NODE\r\n\r\n web1\t%s\tsend=a # old\rweb1 \xef\xbb\xbf%s send=b' \
		"$(tr a-f A-F <old.key)" "$(<new.key)" >keys)
	echo data >file
	# Every client needs a line, whatever the environment says.
	create_key shared.key
	VPIPE_KEY_FILE=shared.key start_demux --authorized-keys keys -k -d out --by-node --trace trace
	run_as old 0 vpipe-mux a=file
	run_as new 0 vpipe-mux b=file
	run_as shared 1 vpipe-mux --resume=forever a=file
	assert_text shared.err "not in the peer's --authorized-keys"
	wait_for_text demux.err 'the key of the peer is not in --authorized-keys'
	run -1 vpipe-mux -c "$PORT" a=file
	assert_output --partial 'peer requires a key'
	terminate_process demux
	assert_equal "$(echo out/*/*)" 'out/web1/a out/web1/b'
	run -0 vpipe-dump -r trace
	assert_line --regexp 'PREFACE.*authorized.keys'
	assert_line --partial 'OPEN b'
}

@test "an invalid file is refused with its line number, and without any part of a key" {
	assert_refused() { # SECOND_LINE MESSAGE
		printf 'web1 %s relay\n%b\n' "$key" "$1" >keys
		run -2 vpipe-demux --authorized-keys keys </dev/null
		assert_output --partial "keys: line 2: $2"
		refute_output --regexp '[0-9a-f]{8}'
	}
	local key other
	authorize web1 relay
	create_key other.key
	key=$(<web1.key) other=$(<other.key)
	assert_refused "web2 ${key^^} send=a" 'the key is already on line 1'
	assert_refused "$other web2 relay" 'expected a node name before the key'
	assert_refused "web2 ${other:1} relay" 'expected a key of 64 hex digits'
	assert_refused "web2 $other # relay" 'expected send=PATTERNS'
	assert_refused "web2 $other $key" 'a right must be'
	assert_refused "web2 $other SEND=a" 'a right must be send=PATTERNS, receive=PATTERNS or relay, in lower'
	assert_refused "web2 $other send=a, b" 'send= has an empty pattern'
	assert_refused "../web2 $other relay" 'invalid node name'
	printf '# NODE\r\nw\0e\0b\0' >keys
	run -2 vpipe-demux --authorized-keys keys </dev/null
	assert_output --partial 'keys: the file is binary, or text in UTF-16 (line 2 has a NUL)'
	run -2 vpipe-demux --authorized-keys <(yes '#') </dev/null
	assert_output --partial 'exceeds the limit of 8.0M'
	chmod 644 keys
	run -2 vpipe-demux --authorized-keys keys </dev/null
	assert_output --partial 'other users can read or change the authorized keys file'
}

@test "a key or a file that would have no effect is a usage error" {
	authorize web1 relay
	for command in 'vpipe-mux data' 'vpipe-demux -c 1' 'chan-relay --status 1'; do
		# shellcheck disable=SC2086
		run -2 $command --authorized-keys keys
		assert_output --partial 'is for the side that accepts a link'
	done
	run -2 vpipe-demux --authorized-keys keys --no-key -l ./a.sock
	assert_output --partial -- '--no-key applies only to'
	run -2 chan-relay --authorized-keys keys --key web1.key -l ./a.sock
	assert_output --partial -- '--key applies only to'
	run -2 vpipe-demux --authorized-keys keys --report keys </dev/null
	assert_output --partial 'would overwrite'
}

@test "standard input accepts every connection of --via, but no one-way stream" {
	authorize web1 send=data
	vpipe-mux --key web1.key -P 2 --resume data \
		--via 'tee -a connections | vpipe-demux --authorized-keys keys -d out --by-node'
	cmp data out/web1/data
	refute grep -aq web1 connections
	vpipe-mux --key web1.key data >stream
	run -1 vpipe-demux --authorized-keys keys -d saved <stream
	assert_output --partial 'refuses a one-way stream'
	assert_absent saved/data
}

@test "a relay dials with --key, and admits only its authorized keys" {
	create_key shared.key
	authorize web1 send=data
	start_background demux vpipe-demux --key shared.key -l ./demux.sock -d out --by-node
	PORT=./hub.sock
	start_background hub chan-relay --authorized-keys keys --key shared.key -l "$PORT" \
		-c ./demux.sock
	run_as shared 1 vpipe-mux data
	assert_text shared.err "not in the peer's --authorized-keys"
	run_as web1 0 vpipe-mux data
	cmp data out/web1/data
}

@test "a relay without the relay right keeps dialing, and each end logs the refusal once" {
	has_refusals() { (($(grep -c 'site has no right to link as a relay' "$1.err") >= $2)); }
	authorize site send=data
	start_hub
	start_background site chan-relay --key site.key -c "$PORT"
	wait_until has_refusals site 1
	# With -v, a relay logs every attempt.
	start_background verbose chan-relay --key site.key -c "$PORT" -v
	wait_until has_refusals verbose 4
	terminate_process verbose
	refute has_refusals hub 2
	refute has_refusals site 2

	reload_keys hub s/send=data/relay/
	wait_until hub_status_matches 'any(.links[]; .node == "site")'
	reload_keys hub '/^site/s/relay/send=data/'
	wait_until has_refusals hub 2
	wait_until has_refusals site 2
}

@test "SIGHUP closes the live, parallel and suspended links of removed keys, and no other" {
	local node
	for node in live suspended kept; do authorize "$node" send=data; done
	start_demux --authorized-keys keys -k -d out --by-node -v
	start_as live vpipe-mux --resume=forever -P 2 "data=$GATED_SOURCE"
	start_as kept vpipe-mux "data=$GATED_SOURCE"
	start_background proxy socat UNIX-LISTEN:proxy.sock "TCP:127.0.0.1:$PORT"
	PORT=./proxy.sock start_as suspended vpipe-mux --resume=forever "data=$GATED_SOURCE"
	for node in live suspended kept; do wait_until has_size "out/$node/data.partial" 1; done
	wait_for_text demux.err 'added a connection'
	kill_process proxy
	wait_for_text demux.err 'waiting to resume'

	reload_keys demux '/^live/d; s/^suspended/& invalid/'
	assert_text demux.err 'keys: line 1: .*the previous keys stay in force'
	refute grep -q removed demux.err
	reload_keys demux '/^suspended/d'
	assert_text demux.err 'reloaded: 1 authorized, 2 removed or changed'
	for node in live suspended; do
		wait_for_text demux.err "[0-9]: the key of node $node was removed"
	done
	wait_for_exit live 1
	assert_text live.err 'peer refused: the key of node live was removed'
	rm -f proxy.sock
	start_background proxy socat UNIX-LISTEN:proxy.sock "TCP:127.0.0.1:$PORT"
	wait_for_exit suspended 1
	assert_text suspended.err "not in the peer's --authorized-keys"
	touch go
	wait_for_exit kept
	assert_equal "$(echo out/*/data)" out/kept/data
}

@test "SIGHUP closes a connection that has selected a removed key and is still in its handshake" {
	local preface_size=54
	authorize web1 send=data
	start_demux --authorized-keys keys -d out
	# The client gets only the listener's PREFACE, so it stops after its ClientHello.
	start_background mux vpipe-mux --key web1.key data --via "socat - TCP:127.0.0.1:$PORT |
		{ dd iflag=fullblock bs=$preface_size count=1 status=none; cat >reply; }"
	wait_until has_size reply 1
	reload_keys demux d
	wait_for_text demux.err 'the key of node web1 was removed'
	assert is_running demux
}

@test "under --resume, a client whose rights change gets them, and loses no line" {
	authorize web1 send=access
	authorize store receive=access
	mkfifo source
	start_hub
	start_as store vpipe-demux -k --resume=forever -d logs --by-node
	start_as web1 vpipe-mux --resume=forever -L "access=$FIFO_SOURCE"
	send_lines 1 100
	wait_until has_lines logs/web1/access 100
	reload_keys hub 's/=access/&,error/'
	for node in web1 store; do wait_for_text "$node.err" "the key of node $node was given"; done
	send_lines 101 200
	end_source
	wait_for_exit web1
	seq 200 | cmp - logs/web1/access
	run_as web1 0 vpipe-mux error=data
	cmp data logs/web1/error
}

@test "under --resume, a sender behind two relays fails only the subscribers that cannot return" {
	local node nodes=(removed suspended narrowed rekeyed kept)
	for node in "${nodes[@]}"; do authorize "$node" receive=access; done
	mkfifo source
	start_hub
	start_background proxy socat UNIX-LISTEN:proxy.sock "TCP:127.0.0.1:$PORT"
	PORT=./proxy.sock start_collector suspended
	for node in removed narrowed rekeyed kept; do start_collector "$node"; done
	start_background site chan-relay --key admin.key -c "$PORT" -l ./site.sock
	start_background mux vpipe-mux --key admin.key -c ./site.sock --resume=forever --expect 5 \
		-L "access=$FIFO_SOURCE"
	send_lines 1 100
	for node in "${nodes[@]}"; do wait_until has_lines "$node/access" 100; done
	kill_process proxy
	wait_for_text mux.err 'lost the route to suspended'

	rm rekeyed.key
	authorize rekeyed receive=access
	reload_keys hub '1,2d; 3s/=access/=error/; 4d'
	wait_for_exit rekeyed 1
	send_lines 101 200
	end_source
	start_collector rekeyed
	wait_for_exit mux 1
	for node in removed suspended narrowed; do
		assert_text mux.err "giving up on $node, .*: the key of node $node was"
	done
	seq 200 | cmp - kept/access
	seq 200 | cmp - <(sort -nu rekeyed/access)
}

@test "under --resume, a sender retains the lines of its only subscriber until that has a new key" {
	authorize store receive=access
	authorize web1 send=access
	mkfifo source
	start_hub
	start_collector store
	start_as web1 vpipe-mux --resume=forever -L "access=$FIFO_SOURCE"
	send_lines 1 100
	wait_until has_lines store/access 100
	reload_keys hub /^store/d
	wait_for_exit store 1
	wait_for_text web1.err 'lost the route to store .the key of node store was removed'
	send_lines 101 200
	end_source
	rm store.key
	authorize store receive=access
	reload_keys hub ''
	start_collector store
	wait_for_exit web1
	seq 200 | cmp - <(sort -nu store/access)
}

@test "under --resume, a sender whose key is removed announces no wait for its subscribers" {
	authorize store receive=access
	authorize web1 send=access
	mkfifo source
	start_hub
	start_collector store
	start_as web1 vpipe-mux --resume=forever -L "access=$FIFO_SOURCE"
	send_lines 1 100
	wait_until has_lines store/access 100
	reload_keys hub /^web1/d
	wait_for_exit web1 1
	assert_text web1.err 'peer refused: the key of node web1 was removed'
	refute grep 'waiting up to' web1.err
}

@test "SIGHUP does not treat end of file on a pipe as an empty file" {
	authorize web1 send=data
	PORT=./demux.sock
	start_background demux vpipe-demux --authorized-keys /dev/stdin -l "$PORT" -d out < <(cat keys)
	wait_for_socket demux
	send_signal HUP demux
	wait_for_text demux.err 'cannot be read again; the previous keys stay in force'
	run_as web1 0 vpipe-mux data
}
