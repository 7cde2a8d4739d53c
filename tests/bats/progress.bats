#!/usr/bin/env bats
# The progress display, --progress and SIGUSR1.

load helpers
load terminal

setup() {
	common_setup
	mkfifo blocker
}

# Sleeps for twice the initial progress delay, after which any progress line would have been drawn.
sleep_past_progress_delay() { sleep 2; }

unblock_fifo() { echo >blocker; }

# Creates `big`, of 1G, which starts with more data than a blocked receiver accepts.
create_big_file() {
	head -c 64M <(yes) >big
	truncate -s 1G big
}

@test "only one program of a pipeline draws progress, shows the wait reason, and clears its line" {
	open_terminal 80 "vpipe-mux db=exec:'head -c 2M /dev/zero; cat blocker' | vpipe-demux -d out; echo done"
	wait_for_screen '^db  2.0M  waiting for (the source|the sender)$'
	unblock_fifo
	wait_for_screen 'done'
	assert_equal "$(print_screen)" 'done'
	assert_equal "$(grep -Eo 'the source|the sender' recording | sort -u | wc -l)" 1
}

@test "a known size draws a bar, which stays on one line when the terminal is narrowed" {
	create_big_file
	# As behind ssh, the receiver has no terminal. Otherwise either program could draw.
	open_terminal 90 "seq 5; vpipe-mux big --via 'vpipe-demux big=blocker 2>/dev/null'"
	wait_for_screen "^big  [0-9.]+[KM] of 1.0G  \[ +\]  waiting for the receiver's sink$"
	for width in 80 65 50 38; do run_tmux resize-window -x $width; done
	wait_for_screen "^big  waiting for the receiver's sink$"
	assert_equal "$(run_tmux capture-pane -p -S - | grep . | head -n -1)" "$(seq 5)"
}

@test "output from another program starts on a new line" {
	open_terminal 60 \
		"vpipe-mux db=exec:'echo x; cat blocker; echo warning >&2' >saved; echo done"
	wait_for_screen 'waiting for the source'
	unblock_fifo
	wait_for_screen 'done'
	screen_matches '^warning$'
}

@test "no progress is drawn over payload or a prompt, with -q, or from a background job" {
	open_terminal 80 "vpipe-mux a=exec:'printf data; cat blocker' | vpipe-demux"
	run_tmux new-window "vpipe-mux a=exec:'echo x; cat blocker' | { printf 'Continue? '; read -r </dev/tty; }"
	run_tmux new-window "stty -echo; echo quiet; vpipe-mux a=exec:'echo x; cat blocker' >saved1"
	run_tmux new-window "echo quiet; vpipe-mux -q a=exec:'echo x; cat blocker' >saved2"
	run_tmux new-window \
		"set -m; echo quiet; vpipe-mux a=exec:'echo x; cat blocker' >saved3 & wait"
	wait_until has_size saved3 1
	sleep_past_progress_delay
	for expected in data 'Continue?' quiet quiet quiet; do
		run_tmux next-window
		wait_for_screen .
		assert_equal "$(print_screen)" "$expected"
	done
}

@test "a sender that reads the terminal prints a hint, and does not overwrite typed input" {
	open_terminal 100 'vpipe-mux >saved'
	wait_for_screen 'until Ctrl-D'
	run_tmux send-keys -l typed
	sleep_past_progress_delay
	assert_equal "$(print_screen | tail -n 1)" typed
}

@test "progress distinguishes waiting for a connection from waiting for the reader of stdout" {
	start_background listener vpipe-mux --progress -l ./socket /dev/zero
	start_background piped bash -c 'vpipe-mux --progress /dev/urandom | cat blocker'
	wait_for_text listener.err 'waiting for the peer to connect$'
	wait_for_text piped.err 'waiting for the reader of stdout$'
}

@test "--progress writes plain lines where there is no terminal" {
	start_background mux vpipe-mux --progress db=exec:'head -c 2M /dev/zero; cat blocker'
	wait_for_text mux.err '^vpipe-mux: db: 2.0M, .*waiting for the source$'
	unblock_fifo
	wait_for_exit mux
	run ! grep -q $'[\r\e]' mux.err
}

@test "SIGUSR1 prints the wait reason of each pipe, even with -q" {
	create_big_file
	start_background demux vpipe-demux -q -l ./socket -d out big=blocker
	wait_until test -S socket
	wait_until status_line_matches demux '^vpipe-demux: waiting for a sender$'
	start_background mux vpipe-mux -c ./socket big idle=exec:'echo hi; sleep 600'
	wait_until has_size out/idle.partial 1
	wait_until status_line_matches mux \
		"^vpipe-mux: big: .* of 1.0G, .*waiting for the receiver's sink$"
	wait_until status_line_matches mux '^vpipe-mux: idle: 3B, .*waiting for the source$'
	wait_until status_line_matches demux '^vpipe-demux: big: .*waiting for the sink$'
	assert_text mux.err '^vpipe-mux: 2 pipes: '
}

@test "progress in a group counts the joined receivers, and names the slowest" {
	local group
	group=239.1.1.1:$(reserve_port)
	create_big_file
	start_background quick mcast-recv -i lo --progress --node quick "$group" big=/dev/null
	start_background send mcast-send -i lo --progress --expect 2 "$group" big
	wait_for_text send.err '1 of 2 receivers, waiting for receivers to join$'
	wait_for_text quick.err 'waiting for the sender to start$'
	start_background stuck mcast-recv -i lo --node stuck "$group" big=blocker
	wait_for_text send.err ' 2 receivers, slowest stuck, '
}

@test "the status of a group names a dead receiver, and does not blame its sink" {
	local group
	group=239.1.1.1:$(reserve_port)
	start_background alive mcast-recv -i lo --node alive "$group" x=/dev/null
	start_background dead mcast-recv -i lo --node dead "$group" x=copy
	start_background send mcast-send -i lo --timeout 10m --expect 2 "$group" \
		x=exec:'echo first; cat blocker; head -c 100M /dev/urandom'
	wait_until has_size copy.partial 1
	kill_process dead
	unblock_fifo
	wait_until status_line_matches send 'x: [^/]*2 receivers, waiting for a response from dead$'
}

@test "a waiting receiver logs an offered name that it does not subscribe to" {
	local group
	group=239.1.1.1:$(reserve_port)
	start_background recv mcast-recv -i lo "$group" Ubuntu=disk
	start_background send mcast-send -i lo --node server "$group" ubuntu=/dev/null
	wait_for_text recv.err '^mcast-recv: server offers ubuntu, which matches no sink'
}

@test "a relay's progress shows its link, route and pipe counts" {
	start_background relay chan-relay --progress -l ./socket
	start_background demux vpipe-demux -c ./socket job=/dev/null
	wait_for_text relay.err '^chan-relay: links: 1, routes: [1-9][0-9]*, pipes: 0 '
}
