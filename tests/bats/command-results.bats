#!/usr/bin/env bats
# The success criteria for commands and readers: exit status, and unread input.
# shellcheck disable=SC2016 # commands expand their own variables

load link

setup() {
	common_setup
	set -o pipefail
	# It fits the buffer of a pipe, so every write succeeds whether or not anything reads.
	create_random_file small 60000
}

@test "a failure in the first command of a source pipeline keeps the old file" {
	echo old >db
	start_demux db=db
	start_mux db=exec:'false | gzip'
	assert_both_fail 'db: .*status 1'
	assert_equal "$(<db)" old
}

@test "a failure in the first command of a sink pipeline fails both ends" {
	gzip <small >complete.gz
	head -c 30000 complete.gz >truncated.gz
	start_demux x=exec:'gunzip | cat >out'
	start_mux x=truncated.gz
	assert_both_fail 'x: .*status 1'
}

@test "a failure in the first command of a --via pipeline is reported" {
	run -1 vpipe-mux --via '(exit 7) | true' small
	assert_output --partial 'status 7'
}

@test "SIGPIPE in a pipeline fails the pipe, and the message says how to allow it" {
	run -1 sh -c "vpipe-mux x=exec:'yes | head -n 1' >saved"
	assert_output --regexp 'status 141 .*set \+o pipefail'
	vpipe-mux x=exec:'set +o pipefail; yes | head -n 1' | vpipe-demux x=out
	assert_equal "$(<out)" y
}

@test "the shell of a command reads no startup file, even under sshd" {
	echo 'echo startup file' >.bashrc
	HOME=$PWD BASH_ENV=.bashrc ENV=.bashrc SSH_CLIENT='127.0.0.1 1 22' SHLVL=0 \
		vpipe-mux x=exec:'echo data' | vpipe-demux x=out
	assert_equal "$(<out)" data
}

@test "the exit status of a command under setsid is not lost" {
	run -1 sh -c "vpipe-mux x=exec:'setsid false' >saved"
	start_demux x=exec:'setsid sh -c "cat >/dev/null; exit 3"'
	start_mux x=small
	assert_both_fail 'x: .*status 3'
}

@test "a sink command that exits 0 with buffered input unread fails both ends" {
	for command in 'sleep 0.2' 'head -c 59999 >/dev/null; sleep 0.2' 'exec <&-; sleep 0.2'; do
		start_demux x=exec:"$command"
		start_mux x=small
		assert_both_fail 'x: .*the command exited before reading all of its input'
	done
}

@test "a sink command that reads every byte need not read end of file" {
	vpipe-mux x=small | vpipe-demux x=exec:'head -c 60000 >out'
	cmp small out
	vpipe-mux x=/dev/null | vpipe-demux x=exec:true
}

@test "without /proc, unread input still fails the pipe, and a failed sink is still killed" {
	require_plain_build
	start_sandbox
	vpipe-mux x=small >complete
	vpipe-mux x=exec:'cat small; false' >failed || true
	local hide_proc=(run_in_sandbox unshare --mount sh -c \
		'mount -t tmpfs none /proc; exec "$@"' -)
	"${hide_proc[@]}" vpipe-demux x=exec:'cat >out' <complete
	cmp small out
	run -1 "${hide_proc[@]}" vpipe-demux x=exec:'sleep 0.2' <complete
	assert_output --partial 'before reading all of its input'
	run -1 "${hide_proc[@]}" vpipe-demux x=exec:'cat >out; touch committed' <failed
	terminate_process sandbox 143
	wait_until have_all_processes_exited
	assert_absent committed
}

@test "a FIFO or stdout whose reader closes it with data unread fails both ends" {
	mkfifo fifo
	PORT=$(reserve_port)
	for sink in fifo -; do
		start_background reader bash -c 'until read -r -t 0; do sleep 0.02; done <fifo; :'
		start_background demux sh -c 'exec "$@" >fifo' - vpipe-demux -l "$PORT" "x=$sink"
		start_mux x=small
		assert_both_fail 'x: .* was closed by its reader'
		wait_for_exit reader
	done
}

@test "a FIFO whose reader leaves the data buffered fails after --block-timeout" {
	mkfifo fifo
	start_background reader sh -c 'exec sleep 600 <fifo'
	start_demux --block-timeout 0.5 x=fifo
	start_mux x=small
	assert_both_fail 'x: .*the reader of fifo read nothing for .*--block-timeout'
}

@test "many small pipes to a stdout pipe arrive in order" {
	mkdir many
	(cd many && seq 3000 | split -l 1 -a 4)
	vpipe-mux many/* | vpipe-demux | cat >out
	seq 3000 | cmp - out
}

@test "a TCP or Unix server that closes with data unread fails both ends" {
	printf '#!/bin/bash\nuntil read -r -t 0; do sleep 0.02; done; sleep 0.2\n' >ignore-input
	chmod +x ignore-input
	start_service tcp EXEC:./ignore-input,nofork
	start_background unix socat UNIX-LISTEN:socket EXEC:./ignore-input,nofork
	wait_for_socket unix
	head -c 1000 small >tiny
	for address in "$SERVICE_PORT" ./socket; do
		start_demux "x=connect:$address"
		start_mux x=tiny
		assert_both_fail 'x: .*reset'
	done
}

@test "a TCP server that reads everything and never closes is confirmed after --timeout" {
	printf '#!/bin/sh\ncat >out; exec sleep 600\n' >stay-open
	chmod +x stay-open
	start_service tcp EXEC:./stay-open,nofork
	vpipe-mux x=small >saved
	vpipe-demux --timeout 1 "x=connect:$SERVICE_PORT" <saved
	wait_until cmp -s small out
}
