#!/usr/bin/env bats
# The --via command: prompts, silent connections, terminals and error output.
# shellcheck disable=SC2016 # commands expand their own variables

load link
load terminal

# answer_after_timeout PROMPT ANSWER: the test's --timeout of 2s expires while PROMPT is shown.
answer_after_timeout() {
	wait_for_screen "$1"
	sleep 2.2
	run_tmux send-keys "$2" Enter
}

@test "prompts for a host key and a passphrase are waited for beyond --timeout" {
	start_sshd
	cp "$STATE/ssh/key" locked
	ssh-keygen -q -p -a 1 -N 'secret words' -f locked
	cat >config <<-EOF
		HostName 127.0.0.1
		Port $SSH_PORT
		UserKnownHostsFile $PWD/known_hosts
		IdentityFile $PWD/locked
		IdentityAgent none
		KexAlgorithms curve25519-sha256
	EOF
	open_terminal 200 "vpipe-mux --timeout 2 --via 'ssh -F config bak vpipe-demux -d out' data; echo status \$?"
	answer_after_timeout 'yes/no' yes
	answer_after_timeout passphrase 'secret words'
	wait_for_screen 'status [0-9]'
	assert screen_matches 'status 0'
	cmp data out/data
}

@test "a --via command with no prompt times out on a terminal, and is terminated" {
	open_terminal 200 "vpipe-mux --timeout 2 --via 'sleep 600 & echo \$! >pid; wait' data; echo status \$?"
	wait_for_screen 'status 1'
	wait_until not is_pid_alive "$(<pid)"
}

# assert_resumes_after_timeout [SSH_OPTION...]: freezes the first connection in the middle
# of a transfer.
assert_resumes_after_timeout() {
	start_sshd
	start_service proxy "TCP:127.0.0.1:$SSH_PORT"
	start_background mux vpipe-mux --resume --timeout 3 \
		--via "ssh -p $SERVICE_PORT $* bak vpipe-demux -d out; :" "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	local old_pids pid
	old_pids=$(ss -Htnp "dport = :$SERVICE_PORT" | grep -oP 'pid=\K[0-9]+')
	kill -s STOP "$(pgrep -P "$(get_pid proxy)")"
	touch go
	wait_for_exit mux
	cmp data out/x
	for pid in $old_pids; do
		wait_until not is_pid_alive "$pid"
	done
}

@test "a reconnection after a timeout terminates the old ssh" {
	assert_resumes_after_timeout
}

@test "a reconnection after a timeout terminates the old ssh master, and resumes" {
	assert_resumes_after_timeout -o ControlMaster=auto -S master
}

@test "a reconnection after a timeout terminates a persistent ssh master, and keeps the working one" {
	assert_resumes_after_timeout -o ControlMaster=auto -o ControlPersist=600 -S master
	ssh -S master -O check bak
}

@test "a local peer process survives the termination of its --via command, and resumes" {
	start_background mux vpipe-mux --resume \
		--via 'sh -c "echo \$\$ >>connected; exec cat" | vpipe-demux -d out | cat' \
		--timeout 2 "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	kill -s KILL "$(<connected)"
	wait_until has_lines connected 2
	touch go
	wait_for_exit mux
	cmp data out/x
}

@test "a reconnection keeps the remote report and trace" {
	start_sshd
	echo stale >report
	# shellcheck disable=SC2016
	start_background mux vpipe-mux --resume first=data "x=$GATED_SOURCE" \
		--via 'echo $$ >>connected
			exec ssh bak vpipe-demux --report report --trace trace -d out'
	wait_for_text report first
	wait_until has_size out/x.partial 1
	kill -s KILL "$(<connected)"
	wait_for_text mux.err 'via: reconnected'
	touch go
	wait_for_exit mux
	wait_for_text report '"x"'
	assert_equal "$(jq -r '.name, .result' report | xargs)" 'first complete x complete'
	terminate_process sshd
	wait_until have_all_processes_exited
	run -0 vpipe-dump -r trace
	assert_line --partial 'OPEN first'
}

@test "a resumed remote sender reports no failure" {
	start_sshd
	echo "${GATED_SOURCE#exec:}" >script
	local remote='vpipe-mux --stdio --report report x=exec:"sh script"'
	start_background demux vpipe-demux --resume -d out \
		--via "echo \$\$ >>connected; exec ssh bak '$remote'"
	wait_until has_size out/x.partial 1
	kill -s KILL "$(<connected)"
	wait_for_text demux.err 'via: reconnected'
	touch go
	wait_for_exit demux
	cmp data out/x
	wait_for_text report complete
	assert_equal "$(jq -r .result report)" complete
	run -1 grep 'not sent' demux.err
}

@test "a remote terminal is named as the cause, with the ssh option that disables it" {
	start_sshd
	local ssh='ssh -o RequestTTY=force bak'
	# The random bytes of a handshake may contain a signal character followed by an XOFF. The
	# terminal then kills the remote program and outputs nothing, so no cause can be detected.
	local filter="exec stdbuf -o0 tr -d '\\003\\032\\034'"
	# The last one starts with an XOFF alone.
	for arguments in "vpipe-mux:$ssh vpipe-demux -d out < <($filter)" \
		"vpipe-demux:$ssh vpipe-mux --stdio data < <($filter)" \
		"vpipe-mux:$ssh vpipe-demux -d out < <(printf '\\023'; $filter)"; do
		run -1 "${arguments%%:*}" --via "${arguments#*:}" data=data
		assert_output --regexp '--via: .*terminal.*ssh -T'
	done
	vpipe-mux --via 'ssh -o RequestTTY=force -T bak vpipe-demux -d out' data
}

@test "a handshake that times out after the echo of an INTR character names the terminal" {
	run -1 vpipe-mux --timeout 2 --via 'printf "^C%40s" ""; exec sleep 600' data
	assert_output --regexp '--via: .*terminal.*ssh -T'
}

@test "a banner that resembles the echo of a terminal is skipped" {
	vpipe-mux --via 'echo "Press ^C to abort"; vpipe-demux -d out' data
	cmp data out/data
}

# assert_printed_once TEXT COMMAND...: COMMAND fails, and exactly one line of its output has TEXT.
assert_printed_once() {
	run -1 "${@:2}"
	(($(grep -c -- "$1" <<<"$output") == 1)) || fail "expected '$1' once in: $output"
}

@test "each failure is printed once, by the program that the user started" {
	start_sshd
	create_key key
	assert_printed_once 'status 3' vpipe-mux --via 'ssh bak vpipe-demux -d out' x=exec:'exit 3'
	assert_printed_once 'status 3' vpipe-mux --via 'vpipe-demux x=exec:"exit 3"' x=data
	assert_printed_once 'no sink' vpipe-mux --via 'vpipe-demux x=copy' x=data y=data
	assert_printed_once 'status 3' vpipe-demux --via 'vpipe-mux --stdio x=exec:"exit 3"' -d out
	assert_printed_once 'status 3' vpipe-demux --via 'vpipe-mux --stdio x=data' x=exec:'exit 3'
	assert_printed_once 'key FILE' vpipe-mux --key key --via 'vpipe-demux -d out' data
	assert_printed_once 'both peers' vpipe-mux --via 'vpipe-mux --stdio data' data
}

@test "the remote program prints a failure that the local one cannot, and with -v every failure" {
	run -0 vpipe-demux --only --via 'vpipe-mux --stdio a=data b=data' a=copy
	assert_line --regexp '^vpipe-mux: b: '
	run -1 vpipe-mux --via 'vpipe-demux -v x=exec:"exit 3" 2>far.log' x=data
	assert_text far.log '^vpipe-demux: x: .*status 3'
}
