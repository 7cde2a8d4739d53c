#!/usr/bin/env bats
# -P: one link over several connections.

load link
load relays

# wait_for_connections NAME COUNT: NAME runs with -v.
wait_for_connections() { wait_for_text "$1.err" "added a connection; $2 in use"; }

# finish_transfer NAME...: lets GATED_SOURCE end, and expects all of `data` in `received`.
finish_transfer() {
	local name
	touch go
	for name; do
		wait_for_exit "$name"
	done
	cmp data received
}

# Stops the first process in `pids` until all of `data` is in `received`.
bypass_first_connection() {
	kill -s STOP "$(head -n 1 pids)"
	touch go
	wait_until has_size received "$(stat -c %s data)"
	kill -s CONT "$(head -n 1 pids)"
}

@test "one pipe uses several ssh connections, has one remote sink, and leaves no process behind" {
	start_sshd
	echo "vpipe-demux --report report -- sh -c 'echo >>started; cat >received'" >remote
	start_background mux vpipe-mux -v -P 4 "snap=$GATED_SOURCE" \
		--via "echo \$\$ >>pids; exec ssh bak sh remote"
	wait_for_connections mux 4
	bypass_first_connection
	finish_transfer mux
	assert_equal "$(wc -l <started)" 1
	assert_equal "$(jq -r .result report)" complete
	terminate_process sshd
	wait_until have_all_processes_exited
}

@test "connections that share an ssh master cause one notice, and separate ones none" {
	start_sshd
	start_background mux vpipe-mux -v -P 3 "data=$GATED_SOURCE" \
		--via 'ssh -o ControlMaster=auto -S master bak vpipe-demux data=received'
	wait_for_text mux.err 'bak over --via: .*ControlMaster.*ssh -S none'
	wait_for_connections mux 3
	start_background separate vpipe-mux -v -P 3 "data=$GATED_SOURCE" \
		--via 'ssh -o ControlMaster=auto -S master bak -S none vpipe-demux data=copy'
	wait_for_connections separate 3
	finish_transfer mux separate
	assert_equal "$(grep -c ControlMaster mux.err)" 1
	run -1 grep ControlMaster separate.err
}

@test "a remote sender runs its source once, and its exit status comes back" {
	start_background demux vpipe-demux -v -P 3 stdout=received --via \
		"vpipe-mux --stdio -- sh -c 'echo >>started; ${GATED_SOURCE#exec:}; exit 3'"
	wait_for_connections demux 3
	touch go
	wait_for_exit demux 3
	cmp data received
	assert_equal "$(wc -l <started)" 1
}

@test "a keyed, compressed link has several connections through ssh -L" {
	create_key key
	start_sshd
	start_demux --key key data=received
	local entry
	entry=$(reserve_port)
	start_background tunnel ssh -N -L "127.0.0.1:$entry:127.0.0.1:$PORT" bak
	wait_for_port "$entry"
	start_background mux vpipe-mux -v -z -P 3 --key key -c "$entry" "data=$GATED_SOURCE"
	wait_for_connections mux 3
	finish_transfer mux demux
}

@test "a further connection that dies is replaced, and with --resume so is the first" {
	start_background mux vpipe-mux -v -P 2 --resume "data=$GATED_SOURCE" \
		--via "echo \$\$ >>pids; exec socat - UNIX-CONNECT:far.sock,retry=100,interval=0.1"
	start_background demux vpipe-demux -l ./far.sock data=received
	wait_for_connections mux 2
	kill -s KILL "$(tail -n 1 pids)"
	wait_until has_lines pids 3
	refute grep -q 'waiting to resume' mux.err
	kill -s KILL "$(head -n 1 pids)"
	wait_until has_lines pids 5
	finish_transfer mux demux
}

@test "a further login that is refused costs one attempt and one notice, and cannot prompt" {
	# shellcheck disable=SC2016
	start_background mux vpipe-mux -P 4 "data=$GATED_SOURCE" --via '
		mkdir first 2>/dev/null && exec vpipe-demux data=received
		echo denied >&2
		echo $(($(ps -o sid= -p $$) == $$)) $SSH_ASKPASS_REQUIRE >>sessions
		exit 255'
	wait_for_text mux.err 'continuing with fewer than 4 connections \(-P\): .*status 255'
	finish_transfer mux
	assert_equal "$(wc -l <mux.err)" 1
	assert_equal "$(<sessions)" '1 never'
}

@test "a connection that reaches another listener is refused, and starts no link there" {
	start_background other vpipe-demux -k -l ./other.sock -d stray
	wait_for_socket other
	start_background mux vpipe-mux -P 2 "data=$GATED_SOURCE" --via \
		'mkdir first 2>/dev/null && exec vpipe-demux data=received; socat - UNIX-CONNECT:other.sock'
	wait_for_text mux.err 'fewer than 2 connections .*unknown here'
	finish_transfer mux
	assert_absent stray/data
}

@test "a remote process that starts after the first has exited keeps its report and trace" {
	local remote='vpipe-demux --report report --trace trace.pcap data=received'
	echo stale >report
	start_background mux vpipe-mux -P 2 "data=$GATED_SOURCE" --via \
		"mkdir first 2>/dev/null && exec $remote; cat >preface"
	wait_until test -s preface
	finish_transfer mux
	assert_equal "$(jq -r .result report)" complete
	cp trace.pcap expected.pcap
	# shellcheck disable=SC2086
	run -1 $remote <preface
	assert_equal "$(jq -r .result report)" complete
	cmp expected.pcap trace.pcap
}

@test "a small transfer runs the command once" {
	echo hello | vpipe-mux -P 8 --via 'echo >>started; exec vpipe-demux stdin=received'
	assert_equal "$(<received)" hello
	assert_equal "$(wc -l <started)" 1
}

@test "a relay dials with -P, and accepts parallel senders" {
	start_relay a
	start_relay b -v -P 3 -c ./a.sock
	start_subscriber subscriber b data=received
	start_background mux vpipe-mux -v -P 2 -c ./a.sock "data=$GATED_SOURCE"
	wait_for_connections mux 2
	wait_for_connections b 3
	finish_transfer mux subscriber
}

@test "vpipe-dump reassembles a pipe whose frames were captured out of order" {
	start_demux --trace trace.pcap data=received
	start_background mux vpipe-mux -v -P 3 "data=$GATED_SOURCE" \
		--via "echo \$\$ >>pids; exec socat - TCP:127.0.0.1:$PORT"
	wait_for_connections mux 3
	bypass_first_connection
	finish_transfer mux demux
	run -0 vpipe-dump --summary -r trace.pcap
	assert_line 'two-way link, with 2 added connections (-P)'
	assert_line --regexp '^data .* 3145728 .* complete$'
	vpipe-dump --extract extracted -r trace.pcap >/dev/null
	cmp data extracted/data
}

@test "-P needs an outgoing link, and a count from 1 to 64" {
	run -2 vpipe-demux -P 2 -l 1
	assert_output --partial '--parallel requires -c or --via'
	run -2 vpipe-mux -P 65 -c 1 data
	assert_output --partial 'from 1 to 64'
}
